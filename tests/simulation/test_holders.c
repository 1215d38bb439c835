/* Which nodes hold a flow, and what they hear of it. */
#include "script.h"

TEST(a_backup_keeps_hearing_of_a_flow_while_its_owner_loses_other_peers)
{
    BEGIN(.nodes = 3, .brief_timeouts = true);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT);

    for (unsigned i = 0; i < 8; i++) {
        cut(A, C, 3500);
        pass(5 * SECOND_MS);
        assert_int_equal(holders_of(world, connection) & 1 << B, 1 << B);
    }
}

TEST(a_stand_in_is_not_released_on_the_word_of_a_node_that_has_fallen_silent)
{
    BEGIN(.nodes = 3);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT);

    kill_node(B);
    pass(SECOND_MS);
    node_start(&world->nodes[B]);
    pass(2 * SECOND_MS);
    node_end(&world->nodes[A], LOSES_POWER);
    node_end(&world->nodes[B], LOSES_POWER);
    steer('-', '-');
    pass(4 * SECOND_MS);
    steer(0, 0);
    assert_true(works(connection));
}

TEST(an_active_node_that_returns_gets_the_flows_that_were_opened_in_its_place)
{
    BEGIN(.nodes = 3);
    kill_node(A);

    struct connection *connection = open_idle(SNAT);

    node_start(&world->nodes[A]);
    pass(SECOND_MS);
    assert_true(holders_of(world, connection) & 1 << A);
}

TEST(a_node_that_was_active_for_a_while_hears_that_a_connection_has_closed)
{
    BEGIN(.nodes = 5, .active = C);
    world->settings.backup[A] = C;
    reload_all();
    pass(5 * SECOND_MS);

    struct connection *connection = open_one(SNAT);

    for (unsigned active = A; active <= B; active++) {
        world->settings.active = active;
        node_reload(&world->nodes[A]);
        pass(MOMENT_MS);
        reload_all();
        assert_true(works(connection));
    }
    connection_close(connection);
    pass(2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 0);
}

TEST(a_former_backup_that_had_carried_a_connection_hears_that_it_has_closed)
{
    BEGIN(.nodes = 3);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT);

    steer('b', 0);
    assert_true(works(connection));
    steer('a', 0);
    world->settings.backup[A] = C;
    reload_all();
    assert_true(works(connection));
    connection_close(connection);
    pass(2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 0);
}

TEST(resends_between_two_holders_keep_no_news_from_the_owner)
{
    BEGIN(.nodes = 5, .brief_timeouts = true);
    steer('d', 'd');

    struct connection *connection = open_one(DNAT);

    steer('a', 'a');
    for (unsigned i = 0; i < 10; i++) {
        hold_resends(B, A, 4 * SECOND_MS);
        cut(A, B, 3200);
        pass(5 * SECOND_MS);
        assert_true(holders_of(world, connection) & 1 << D);
    }
}

TEST(a_node_keeps_the_flows_that_their_owner_takes_it_to_hold)
{
    BEGIN(.nodes = 3);
    /* Node a hears that b stands in for it, with c as its backup, but not that this is over. */
    world->nodes[A].drained = true;
    pass(SECOND_MS);
    faults_cut(world, B, A, MINUTE_MS);
    world->nodes[A].drained = false;
    pass(SECOND_MS);
    node_end(&world->nodes[B], LOSES_POWER);
    steer('a', 'a');

    struct connection *connection = open_idle(FULLNAT);

    assert_true(holders_of(world, connection) & 1 << C);
}

TEST(two_nodes_that_each_see_half_of_a_close_hear_of_it_from_a_holder_that_saw_none)
{
    BEGIN(.nodes = 5);
    steer('a', 'a');

    struct connection *connection = hosts_open(world, FULLNAT);

    while (!connection_is_open(connection))
        pass(1);
    connection->next_ms = UINT64_MAX;
    pass(MOMENT_MS);
    kill_node(A);
    node_start(&world->nodes[A]);
    pass(SECOND_MS);
    /* So that neither lends it to the other. */
    cut(D, E, 4 * SECOND_MS);
    pass(SECOND_MS);
    steer('d', 'e');
    socket_retransmit(&connection->client);
    pass(SECOND_MS);
    assert_int_equal(holders_of(world, connection) >> D, 3);
    pass(3 * SECOND_MS);
    connection_close(connection);
    pass(2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 0);
}

TEST(an_active_node_gets_the_flows_of_a_dead_node_that_it_could_not_reach)
{
    /* Of its death the others learn by its silence, or by its hello. */
    for (unsigned returns = 0; returns < 2; returns++) {
        BEGIN(.nodes = 4);
        faults_cut(world, B, A, 5 * SECOND_MS);
        steer('b', 'b');

        struct connection *connection = open_idle(SNAT);

        steer('-', '-');
        node_end(&world->nodes[B], LOSES_POWER);
        world->paths[B][A].cut_until_ms = returns ? 0 : UINT64_MAX;
        if (returns)
            node_start(&world->nodes[B]);
        pass(5 * SECOND_MS);
        assert_true(holders_of(world, connection) & 1 << A);
    }
}

TEST(a_node_that_is_added_to_the_files_costs_the_active_node_no_copy)
{
    BEGIN(.nodes = 5, .unlisted = 1 << A, .active = C);
    steer('e', 'e');

    struct connection *connection = open_idle(SNAT);

    pass(5 * SECOND_MS);
    world->settings.listed |= 1 << A;
    node_reload(&world->nodes[C]);
    pass(SECOND_MS);
    assert_true(holders_of(world, connection) & 1 << C);
}

TEST(a_copy_outlasts_two_deaths_of_the_node_that_carries_its_flow)
{
    BEGIN(.nodes = 2, .brief_timeouts = true);
    steer('b', 'b');

    struct connection *connection = hosts_open(world, FULLNAT_UDP);

    connection->next_ms = UINT64_MAX;
    pass(9 * SECOND_MS);
    kill_node(B);
    pass(MOMENT_MS);
    node_start(&world->nodes[B]);
    pass(3 * SECOND_MS);
    assert_true(works(connection));
    connection->next_ms = UINT64_MAX;
    kill_node(B);
    pass(12 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 1 << A);
}

TEST(a_node_that_reloads_last_keeps_what_peers_send_it_for_the_new_active_node)
{
    BEGIN(.nodes = 5, .active = D);
    world->settings.active = A;
    node_reload(&world->nodes[A]);
    node_reload(&world->nodes[D]);
    pass(SECOND_MS);
    steer('d', 'd');

    struct connection *connection = open_idle(SNAT);

    node_reload(&world->nodes[B]);
    pass(SECOND_MS);
    assert_true(holders_of(world, connection) & 1 << B);
}

TEST(a_flow_gets_a_second_holder_when_its_keeper_dies_before_it_has_sent_it)
{
    BEGIN(.nodes = 4);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT);

    for (unsigned node = C; node <= D; node++)
        hold_resends(B, node, MINUTE_MS);
    world->settings.backup[B] = D;
    reload_all();
    kill_node(A);
    steer('c', 'c');
    world->nodes[B].drained = true;
    assert_true(works(connection));
    kill_node(B);
    pass(2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 1 << C | 1 << D);
}

TEST(a_starting_node_that_is_left_with_the_last_copy_passes_it_on)
{
    /* Node d keeps b waiting, and b prefers a as its backup. */
    for (unsigned has_file = 0; has_file < 2; has_file++) {
        BEGIN(.nodes = 4);
        world->settings.backup[B] = A;
        reload_all();
        kill_node(D);
        steer('a', 'a');

        struct connection *connection = open_idle(FULLNAT);

        node_end(&world->nodes[B], has_file ? ENDS_CLEANLY : IS_KILLED);
        hold_resends(A, C, MINUTE_MS);
        node_start(&world->nodes[B]);
        pass(SECOND_MS);
        kill_node(A);
        pass(SECOND_MS);
        assert_false(cluster_is_in_sync(world->nodes[B].cluster));
        assert_int_equal(holders_of(world, connection), 1 << B | 1 << C);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(a_backup_keeps_hearing_of_a_flow_while_its_owner_loses_other_peers),
        SCRIPT(a_stand_in_is_not_released_on_the_word_of_a_node_that_has_fallen_silent),
        SCRIPT(an_active_node_that_returns_gets_the_flows_that_were_opened_in_its_place),
        SCRIPT(a_node_that_was_active_for_a_while_hears_that_a_connection_has_closed),
        SCRIPT(a_former_backup_that_had_carried_a_connection_hears_that_it_has_closed),
        SCRIPT(resends_between_two_holders_keep_no_news_from_the_owner),
        SCRIPT(a_node_keeps_the_flows_that_their_owner_takes_it_to_hold),
        SCRIPT(two_nodes_that_each_see_half_of_a_close_hear_of_it_from_a_holder_that_saw_none),
        SCRIPT(an_active_node_gets_the_flows_of_a_dead_node_that_it_could_not_reach),
        SCRIPT(a_node_that_is_added_to_the_files_costs_the_active_node_no_copy),
        SCRIPT(a_copy_outlasts_two_deaths_of_the_node_that_carries_its_flow),
        SCRIPT(a_node_that_reloads_last_keeps_what_peers_send_it_for_the_new_active_node),
        SCRIPT(a_flow_gets_a_second_holder_when_its_keeper_dies_before_it_has_sent_it),
        SCRIPT(a_starting_node_that_is_left_with_the_last_copy_passes_it_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
