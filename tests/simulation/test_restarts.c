/* Nodes that start, and the flows in their state files. */
#include "script.h"

TEST(a_restored_flow_catches_up_with_what_a_dead_peer_had_carried)
{
    BEGIN(.nodes = 2);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT);

    node_end(&world->nodes[A], ENDS_CLEANLY);
    steer(0, 0);
    for (unsigned i = 0; i < 3; i++)
        assert_true(works(connection));
    kill_node(B);
    node_start(&world->nodes[A]);
    pass(6 * SECOND_MS);
    assert_true(works(connection));
}

TEST(a_restored_flow_that_times_out_is_not_reset_while_a_peer_may_carry_it)
{
    BEGIN(.nodes = 2, .brief_timeouts = true);
    steer('a', 0);

    struct connection *connection = open_idle(FULLNAT);

    node_end(&world->nodes[A], ENDS_CLEANLY);
    steer('b', 'b');
    pass(BRIEF_TIMEOUT - 4 * SECOND_MS);
    /* A keepalive, after which the numbers in the file would still do for a RST. */
    socket_retransmit(&connection->client);
    pass(MOMENT_MS);
    cut(A, B, 6 * SECOND_MS);
    node_start(&world->nodes[A]);
    pass(5 * SECOND_MS);
    assert_true(works(connection));
}

TEST(a_peer_whose_worker_has_stalled_is_not_waited_for_without_end)
{
    BEGIN(.nodes = 2);
    world->nodes[B].is_stalled = true;
    kill_node(A);
    node_start(&world->nodes[A]);
    steer('a', 'a');
    pass(4 * SECOND_MS);
    open_one(SNAT);
}

TEST(a_restored_copy_outlives_a_peer_that_dies_before_it_has_sent_it_anew)
{
    BEGIN(.nodes = 2);
    steer('a', 0);

    struct connection *connection = open_idle(FULLNAT);

    node_end(&world->nodes[B], ENDS_CLEANLY);
    hold_resends(A, B, MINUTE_MS);
    node_start(&world->nodes[B]);
    pass(SECOND_MS);
    kill_node(A);
    steer(0, 0);
    pass(5 * SECOND_MS);
    assert_true(works(connection));
}

TEST(a_restored_copy_that_has_ended_makes_way_and_goes)
{
    BEGIN(.nodes = 2, .pool_ports = 1);

    struct connection *ended[] = {open_idle(SNAT_UDP), open_idle(DNAT)};

    node_end(&world->nodes[B], ENDS_CLEANLY);
    connection_close(ended[0]);
    ended[1]->closing = true;
    flush_untold(A, B);
    pass(SECOND_MS);

    struct connection *successor = open_idle(SNAT_UDP);

    hold_resends(A, B, 2 * SECOND_MS);
    node_start(&world->nodes[B]);
    pass(3 * SECOND_MS);
    assert_int_equal(holders_of(world, ended[0]) | holders_of(world, ended[1]), 0);
    assert_true(holders_of(world, successor) & 1 << B);
}

TEST(a_restored_datagram_flow_does_not_displace_one_that_has_been_answered_since)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    connection_close(open_one(SNAT_UDP));
    kill_node(B);
    node_end(&world->nodes[A], ENDS_CLEANLY);
    node_start(&world->nodes[B]);
    pass(6 * SECOND_MS);

    struct connection *younger = open_idle(SNAT_UDP);

    node_start(&world->nodes[A]);
    pass(SECOND_MS);
    assert_int_equal(holders_of(world, younger), 1 << A | 1 << B);
}

TEST(a_starting_node_lends_a_restored_copy_once_its_witness_falls_quiet)
{
    BEGIN(.nodes = 3);
    steer('a', 0);

    struct connection *connection = open_idle(FULLNAT_UDP);

    hold_resends(A, C, MINUTE_MS);
    node_end(&world->nodes[B], ENDS_CLEANLY);
    hold_resends(A, B, MINUTE_MS);
    node_start(&world->nodes[B]);
    pass(SECOND_MS);
    node_end(&world->nodes[A], LOSES_POWER);
    pass(SECOND_MS);
    steer('c', 'c');
    assert_true(works(connection));
    assert_null(connection->excuse);
}

TEST(a_pause_does_not_count_as_waiting_for_a_peer_at_a_start)
{
    BEGIN(.nodes = 2);
    kill_node(A);
    node_start(&world->nodes[A]);
    cut(A, B, MINUTE_MS);
    pass(MOMENT_MS);
    faults_pause(&world->nodes[A], 6 * SECOND_MS);
    pass(7 * SECOND_MS);
    assert_false(cluster_is_in_sync(world->nodes[A].cluster));
    pass(5 * SECOND_MS);
    assert_true(cluster_is_in_sync(world->nodes[A].cluster));
}

TEST(a_restored_copy_is_not_dropped_on_the_word_of_a_peer_that_is_starting)
{
    BEGIN(.nodes = 3);
    steer('c', 0);

    struct connection *connection = open_idle(FULLNAT);

    kill_node(A);
    for (const char *name = "cb"; *name; name++) {
        pass(SECOND_MS);
        node_end(&world->nodes[*name - 'a'], ENDS_CLEANLY);
        node_start(&world->nodes[*name - 'a']);
    }
    pass(SECOND_MS);
    kill_node(C);
    steer(0, 0);
    pass(5 * SECOND_MS);
    assert_true(works(connection));
}

TEST(a_peer_that_has_lost_its_flows_is_no_witness_at_the_next_start)
{
    BEGIN(.nodes = 3);
    world->settings.backup[C] = B;
    reload_all();
    steer('b', 0);

    struct connection *connection = open_idle(FULLNAT);

    kill_node(B);
    pass(SECOND_MS);
    node_end(&world->nodes[C], ENDS_CLEANLY);
    kill_node(A);
    node_start(&world->nodes[A]);
    node_start(&world->nodes[C]);
    pass(SECOND_MS);
    node_end(&world->nodes[C], ENDS_CLEANLY);
    pass(5 * SECOND_MS);
    node_start(&world->nodes[C]);
    steer(0, 0);
    pass(6 * SECOND_MS);
    assert_true(works(connection));
}

TEST(a_start_that_a_pause_has_prolonged_is_over_before_holders_are_counted)
{
    BEGIN(.nodes = 2);
    kill_node(A);
    kill_node(B);
    world->nodes[A].start_ms = world->now_ms;
    pass(SECOND_MS);
    faults_pause(&world->nodes[A], 6 * SECOND_MS);
    pass(world->calm_ms - world->now_ms);
    assert_true(cluster_is_in_sync(world->nodes[A].cluster));
}

TEST(restored_datagrams_do_not_wait_out_a_start_without_peers)
{
    BEGIN(.nodes = 2);

    struct connection *connection = open_idle(SNAT_UDP);

    kill_node(B);
    node_end(&world->nodes[A], ENDS_CLEANLY);
    node_start(&world->nodes[A]);
    steer('a', 'a');
    assert_true(works(connection));
    assert_false(cluster_is_in_sync(world->nodes[A].cluster));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(a_restored_flow_catches_up_with_what_a_dead_peer_had_carried),
        SCRIPT(a_restored_flow_that_times_out_is_not_reset_while_a_peer_may_carry_it),
        SCRIPT(a_peer_whose_worker_has_stalled_is_not_waited_for_without_end),
        SCRIPT(a_restored_copy_outlives_a_peer_that_dies_before_it_has_sent_it_anew),
        SCRIPT(a_restored_copy_that_has_ended_makes_way_and_goes),
        SCRIPT(a_restored_datagram_flow_does_not_displace_one_that_has_been_answered_since),
        SCRIPT(a_starting_node_lends_a_restored_copy_once_its_witness_falls_quiet),
        SCRIPT(a_pause_does_not_count_as_waiting_for_a_peer_at_a_start),
        SCRIPT(a_restored_copy_is_not_dropped_on_the_word_of_a_peer_that_is_starting),
        SCRIPT(a_peer_that_has_lost_its_flows_is_no_witness_at_the_next_start),
        SCRIPT(a_start_that_a_pause_has_prolonged_is_over_before_holders_are_counted),
        SCRIPT(restored_datagrams_do_not_wait_out_a_start_without_peers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
