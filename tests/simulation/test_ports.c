/* No port is given out twice, and who keeps one that was. */
#include "script.h"

/* With one port in the pool, a second connection must get nothing, and the first must go on. */
static void assert_keeps_its_port(struct connection *older)
{
    assert_false(works(hosts_open(world, older->mode)));
    assert_null(older->excuse);
    pass(5 * SECOND_MS);
    assert_true(works(older));
}

TEST(of_two_connections_with_one_port_the_one_that_the_server_has_wins)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    cut(A, B, 15 * SECOND_MS);
    steer('a', 'a');
    open_idle(SNAT);
    steer('b', 'b');

    struct connection *younger = open_one(SNAT);

    pass(12 * SECOND_MS);
    assert_true(works(younger));
    assert_int_equal(holders_of(world, younger), 1 << A | 1 << B);
}

TEST(a_full_pool_does_not_take_a_flow_for_idle_that_was_busy_on_another_node)
{
    static const enum way modes[] = {SNAT_UDP, FULLNAT_UDP};

    for (size_t i = 0; i < RTE_DIM(modes); i++) {
        BEGIN(.nodes = 2, .pool_ports = 1);
        steer('a', 'a');

        struct connection *busy = open_one(modes[i]);

        cluster_note_move(world->nodes[A].cluster);
        steer('b', 'b');
        pass(15 * SECOND_MS);
        busy->next_ms = UINT64_MAX;
        pass(MOMENT_MS);
        cluster_note_move(world->nodes[A].cluster);
        steer('a', 'a');

        struct connection *newcomer = hosts_open(world, modes[i]);

        assert_false(works(newcomer));
        assert_true(works(busy));
        /* But one that stays idle here still makes way. */
        connection_close(busy);
        pass(10 * SECOND_MS);
        assert_true(works(newcomer));
    }
}

TEST(a_node_that_reloads_first_and_becomes_active_knows_which_ports_are_in_use)
{
    BEGIN(.nodes = 4, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    world->settings.active = C;
    node_reload(&world->nodes[C]);
    pass(MOMENT_MS);
    steer('c', 'c');
    assert_false(works(hosts_open(world, SNAT)));
    assert_true(works(older));
}

TEST(a_node_whose_predecessors_are_all_drained_knows_which_ports_are_in_use)
{
    BEGIN(.nodes = 4, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    world->nodes[A].drained = world->nodes[B].drained = true;
    pass(SECOND_MS);
    assert_false(works(hosts_open(world, SNAT)));
    /* The extra copies go again. */
    world->nodes[A].drained = world->nodes[B].drained = false;
    pass(6 * SECOND_MS);
    assert_int_equal(holders_of(world, older), 1 << A | 1 << B);
    assert_true(works(older));
}

TEST(a_node_that_becomes_active_does_not_take_its_predecessors_busy_flow_for_idle)
{
    BEGIN(.nodes = 2, .pool_ports = 1);

    struct connection *busy = open_one(SNAT_UDP);

    pass(15 * SECOND_MS);
    busy->next_ms = UINT64_MAX;
    world->settings.active = B;
    reload_all();
    pass(MOMENT_MS);
    assert_false(works(hosts_open(world, SNAT_UDP)));
    assert_true(works(busy));
}

TEST(a_flow_whose_end_a_node_has_missed_makes_way_for_the_next_on_its_port)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    connection_close(open_one(SNAT_UDP));
    pass(5 * SECOND_MS);
    flush_untold(B, A);
    pass(SECOND_MS);
    steer('b', 'b');
    assert_int_equal(holders_of(world, open_one(SNAT_UDP)), 1 << A | 1 << B);
}

TEST(a_node_that_becomes_active_gives_out_no_port_before_it_has_the_flows)
{
    BEGIN(.nodes = 4, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    hold_resends(A, C, 5 * SECOND_MS);
    hold_resends(B, C, 5 * SECOND_MS);
    world->settings.active = C;
    reload_all();
    steer('c', 'c');
    assert_keeps_its_port(older);
}

TEST(a_node_that_becomes_active_by_a_restart_is_sent_its_predecessors_flows)
{
    BEGIN(.nodes = 4, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    node_end(&world->nodes[C], ENDS_CLEANLY);
    world->settings.active = C;
    node_start(&world->nodes[C]);
    pass(SECOND_MS);
    assert_true(holders_of(world, older) & 1 << C);
    steer('c', 'c');
    assert_keeps_its_port(older);
}

TEST(a_node_that_routers_choose_unasked_fetches_the_flows_before_it_opens_one)
{
    BEGIN(.nodes = 4, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    steer('d', 'd');
    assert_keeps_its_port(older);
    open_one(DNAT);
}

TEST(a_node_that_was_cut_off_gives_out_no_port_before_it_has_what_was_opened_in_its_place)
{
    for (unsigned is_paused = 0; is_paused < 2; is_paused++) {
        BEGIN(.nodes = 2, .pool_ports = 1);
        if (is_paused)
            faults_pause(&world->nodes[A], 8 * SECOND_MS);
        else
            cut(A, B, 8 * SECOND_MS);
        pass(4 * SECOND_MS);
        steer('b', 'b');

        struct connection *older = open_idle(SNAT);

        hold_resends(B, A, 5 * SECOND_MS);
        /* The paused node finds the first packet in its queue. */
        pass(is_paused ? 0 : 3 * SECOND_MS);
        steer('a', 'a');
        assert_keeps_its_port(older);
    }
}

TEST(a_node_that_was_paused_waits_for_a_peer_that_was_down_before)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    kill_node(B);
    pass(2 * SECOND_MS);
    faults_pause(&world->nodes[A], 10 * SECOND_MS);
    node_start(&world->nodes[B]);
    pass(6 * SECOND_MS);

    struct connection *older = open_idle(SNAT);

    steer('a', 'a');
    assert_keeps_its_port(older);
}

TEST(a_node_that_was_away_waits_for_the_flows_of_a_stand_in_that_has_died)
{
    BEGIN(.nodes = 3, .pool_ports = 1);
    faults_pause(&world->nodes[A], 8 * SECOND_MS);
    pass(4 * SECOND_MS);

    struct connection *older = open_idle(SNAT);

    kill_node(B);
    hold_resends(C, A, 5 * SECOND_MS);
    steer('a', 'a');
    assert_keeps_its_port(older);
}

TEST(a_node_that_started_alone_gives_out_no_port_while_its_old_flows_come_back)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    steer('a', 0);

    struct connection *older = open_idle(FULLNAT);

    kill_node(A);
    cut(A, B, 7 * SECOND_MS);
    hold_resends(B, A, 12 * SECOND_MS);
    node_start(&world->nodes[A]);
    pass(9 * SECOND_MS);
    assert_keeps_its_port(older);
}

TEST(a_node_that_is_given_anothers_pool_address_knows_which_ports_are_in_use)
{
    /* The node whose flow has the address, and then the one that could give it out again. */
    static const char *const orders[] = {"ac", "ca"};

    for (unsigned i = 0; i < 2 * RTE_DIM(orders) - 1; i++) {
        const char *order = orders[i % 2];

        BEGIN(.nodes = 4, .pool_ports = 1);
        world->settings.has_spare = 1 << A;
        reload_all();
        world->settings.has_spare = 1 << C;
        if (order[0] == 'c')
            node_reload(&world->nodes[C]);
        steer(order[0], order[0]);

        struct connection *older[] = {open_idle(FULLNAT), open_idle(FULLNAT)};

        hold_resends(A, C, 2 * SECOND_MS);
        hold_resends(B, C, 2 * SECOND_MS);
        node_reload(&world->nodes[C]);
        if (i == 2) {
            reload_all();
            pass(10 * SECOND_MS);
        }
        steer(order[1], order[1]);

        struct connection *younger[] = {hosts_open(world, FULLNAT), hosts_open(world, FULLNAT)};

        pass(3 * SECOND_MS);
        assert_int_equal(works(younger[0]) + works(younger[1]), 1);
        assert_true(works(older[0]) && works(older[1]));
    }
}

TEST(a_peer_that_merely_returns_keeps_no_flow_from_being_opened)
{
    BEGIN(.nodes = 2);
    open_one(SNAT);
    hold_resends(B, A, MINUTE_MS);
    cut(A, B, 4 * SECOND_MS);
    pass(6 * SECOND_MS);
    assert_int_equal(cluster_peer(world->nodes[A].cluster, 0).state, PEER_SYNCING);
    open_one(SNAT);
    kill_node(B);
    node_start(&world->nodes[B]);
    open_one(SNAT);
}

TEST(a_first_packet_that_is_held_back_needs_no_repeat)
{
    BEGIN(.nodes = 4);
    steer('d', 'd');

    struct connection *connection = hosts_open(world, DNAT);

    connection->next_ms = UINT64_MAX;
    pass(SECOND_MS);
    assert_int_equal(connection->client.state, SOCKET_ESTABLISHED);
}

TEST(a_node_that_went_on_alone_gives_out_no_port_while_a_starting_peer_sends_its_file)
{
    BEGIN(.nodes = 2, .pool_ports = 1);

    struct connection *older = open_idle(SNAT);

    node_end(&world->nodes[B], ENDS_CLEANLY);
    kill_node(A);
    node_start(&world->nodes[A]);
    pass(6 * SECOND_MS);
    hold_resends(B, A, 3 * SECOND_MS);
    node_start(&world->nodes[B]);
    pass(MOMENT_MS);
    steer('a', 'a');
    assert_keeps_its_port(older);
}

TEST(a_flow_that_has_lain_in_a_queue_does_not_pass_for_younger_than_its_successor)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    steer('b', 'b');
    faults_pause(&world->nodes[A], 12 * SECOND_MS);

    struct connection *ended = hosts_open(world, FULLNAT);

    while (!connection_is_open(ended))
        pass(1);
    ended->next_ms = UINT64_MAX;
    pass(4 * SECOND_MS);
    connection_close(ended);
    pass(SECOND_MS);

    struct connection *successor = open_idle(FULLNAT);

    pass(6 * SECOND_MS);
    assert_int_equal(holders_of(world, successor), 1 << A | 1 << B);
}

TEST(a_flow_in_use_keeps_its_port_after_a_rival_has_lost_it)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    cut(A, B, 8 * SECOND_MS);
    steer('a', 'a');

    struct connection *older = open_one(SNAT_UDP);

    older->next_ms = UINT64_MAX;
    pass(SECOND_MS);
    steer('b', '-');

    struct connection *rival = hosts_open(world, SNAT_UDP);

    pass(2 * MOMENT_MS);
    connection_close(rival);
    steer('a', 'a');
    assert_true(works(older));
    pass(2 * SECOND_MS);
    older->excuse = NULL;
    assert_keeps_its_port(older);
}

TEST(a_node_that_was_paused_does_not_take_a_flow_for_idle_that_went_on_elsewhere)
{
    BEGIN(.nodes = 2, .pool_ports = 1, .brief_timeouts = true);
    /* So that no first datagram waits for a question. */
    pass(BRIEF_TIMEOUT);
    steer('b', 'b');

    struct connection *busy = open_one(FULLNAT_UDP);

    faults_pause(&world->nodes[B], 10 * SECOND_MS);
    steer('a', 'a');
    pass(9 * SECOND_MS);
    busy->next_ms = UINT64_MAX;
    pass(MOMENT_MS);
    steer('b', 'a');
    assert_false(works(hosts_open(world, FULLNAT_UDP)));
    assert_true(works(busy));
}

/* Node a is paused with the only copy of the flow, and b goes on without it. */
static struct connection *open_on_paused_node(enum way mode)
{
    steer('a', 'a');

    struct connection *connection = open_idle(mode);

    pass(MOMENT_MS);
    faults_pause(&world->nodes[A], 12 * SECOND_MS);
    kill_node(B);
    node_start(&world->nodes[B]);
    pass(6 * SECOND_MS);
    steer('b', 'b');
    return connection;
}

TEST(a_node_that_was_paused_forwards_no_datagram_on_a_port_that_was_given_away)
{
    for (unsigned is_reply = 0; is_reply < 2; is_reply++) {
        BEGIN(.nodes = 2, .pool_ports = 1);

        struct connection *older = open_on_paused_node(SNAT_UDP), *younger = open_idle(SNAT_UDP);
        uint64_t sent = harness_counters(world->nodes[A].harness).sent;

        hold_resends(B, A, 5 * SECOND_MS);
        steer(is_reply ? 'b' : 'a', is_reply ? 'a' : 'b');
        (is_reply ? younger : older)->next_ms = world->now_ms;
        pass(4 * SECOND_MS);
        assert_true(node_runs(&world->nodes[A]));
        assert_int_equal(harness_counters(world->nodes[A].harness).sent, sent);
        pass(2 * SECOND_MS);
        assert_int_equal(holders_of(world, younger), 1 << A | 1 << B);
        assert_true(works(younger));
    }
}

TEST(datagrams_go_on_after_a_pause_once_the_peer_has_confirmed_them_or_is_given_up)
{
    for (unsigned is_alone = 0; is_alone < 2; is_alone++) {
        BEGIN(.nodes = 2);

        struct connection *connection = open_one(SNAT_UDP);

        faults_pause(&world->nodes[A], 5 * SECOND_MS);
        pass(4 * SECOND_MS);
        if (is_alone)
            kill_node(B);
        steer('a', 'a');
        pass(SECOND_MS);
        assert_true(works(connection));
        assert_null(connection->excuse);
    }
}

TEST(a_flow_of_a_node_that_was_paused_does_not_displace_its_clients_next)
{
    BEGIN(.nodes = 2);

    struct connection *connection = open_on_paused_node(FULLNAT_UDP);

    assert_true(works(connection));
    connection->next_ms = UINT64_MAX;
    connection->excuse = NULL;
    pass(5 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 1 << A | 1 << B);
    assert_true(works(connection));
}

TEST(a_handshake_that_began_in_a_partition_does_not_displace_a_connection_after_it)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    cut(A, B, 9 * SECOND_MS);
    steer('a', 'a');

    struct connection *older = open_idle(SNAT);

    pass(4 * SECOND_MS);
    steer('b', '-');
    hosts_open(world, SNAT)->next_ms = UINT64_MAX;
    pass(4 * SECOND_MS);
    assert_int_equal(holders_of(world, older), 1 << A | 1 << B);
}

TEST(a_starting_node_forwards_no_restored_datagram_on_a_port_that_was_given_away)
{
    BEGIN(.nodes = 2, .pool_ports = 1);

    struct connection *older = open_idle(SNAT_UDP);

    kill_node(B);
    node_end(&world->nodes[A], ENDS_CLEANLY);
    node_start(&world->nodes[B]);
    pass(6 * SECOND_MS);

    struct connection *younger = open_idle(SNAT_UDP);

    hold_resends(B, A, 2 * SECOND_MS);
    node_start(&world->nodes[A]);
    steer('a', 'b');
    assert_false(works(older));
    assert_int_equal(younger->server->tag, younger->client.tag);
}

TEST(a_node_that_missed_two_peers_restarts_waits_for_the_file_of_one)
{
    for (unsigned meets_b_first = 0; meets_b_first < 2; meets_b_first++) {
        BEGIN(.nodes = 3, .pool_ports = 1, .active = C);
        cut(A, C, meets_b_first ? 2500 : 3500);
        world->paths[A][C].slow_until_ms = world->now_ms + 1200;
        world->paths[A][C].congested = true;
        steer('a', 'a');

        struct connection *older = hosts_open(world, SNAT);

        pass(SECOND_MS);
        older->next_ms = UINT64_MAX;
        if (meets_b_first)
            hold_resends(B, C, SECOND_MS);
        else
            cut(B, C, 3500);
        kill_node(A);
        pass(2 * MOMENT_MS);
        node_end(&world->nodes[B], ENDS_CLEANLY);
        /* Which keeps b from sending its file for 5 s. */
        cut(A, B, 6 * SECOND_MS);
        node_start(&world->nodes[A]);
        node_start(&world->nodes[B]);
        pass(3500);
        steer('c', 'c');
        assert_keeps_its_port(older);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(of_two_connections_with_one_port_the_one_that_the_server_has_wins),
        SCRIPT(a_full_pool_does_not_take_a_flow_for_idle_that_was_busy_on_another_node),
        SCRIPT(a_node_that_reloads_first_and_becomes_active_knows_which_ports_are_in_use),
        SCRIPT(a_node_whose_predecessors_are_all_drained_knows_which_ports_are_in_use),
        SCRIPT(a_node_that_becomes_active_does_not_take_its_predecessors_busy_flow_for_idle),
        SCRIPT(a_flow_whose_end_a_node_has_missed_makes_way_for_the_next_on_its_port),
        SCRIPT(a_node_that_becomes_active_gives_out_no_port_before_it_has_the_flows),
        SCRIPT(a_node_that_becomes_active_by_a_restart_is_sent_its_predecessors_flows),
        SCRIPT(a_node_that_routers_choose_unasked_fetches_the_flows_before_it_opens_one),
        SCRIPT(
            a_node_that_was_cut_off_gives_out_no_port_before_it_has_what_was_opened_in_its_place),
        SCRIPT(a_node_that_was_paused_waits_for_a_peer_that_was_down_before),
        SCRIPT(a_node_that_was_away_waits_for_the_flows_of_a_stand_in_that_has_died),
        SCRIPT(a_node_that_started_alone_gives_out_no_port_while_its_old_flows_come_back),
        SCRIPT(a_node_that_is_given_anothers_pool_address_knows_which_ports_are_in_use),
        SCRIPT(a_peer_that_merely_returns_keeps_no_flow_from_being_opened),
        SCRIPT(a_first_packet_that_is_held_back_needs_no_repeat),
        SCRIPT(a_node_that_went_on_alone_gives_out_no_port_while_a_starting_peer_sends_its_file),
        SCRIPT(a_flow_that_has_lain_in_a_queue_does_not_pass_for_younger_than_its_successor),
        SCRIPT(a_flow_in_use_keeps_its_port_after_a_rival_has_lost_it),
        SCRIPT(a_node_that_was_paused_does_not_take_a_flow_for_idle_that_went_on_elsewhere),
        SCRIPT(a_node_that_was_paused_forwards_no_datagram_on_a_port_that_was_given_away),
        SCRIPT(datagrams_go_on_after_a_pause_once_the_peer_has_confirmed_them_or_is_given_up),
        SCRIPT(a_flow_of_a_node_that_was_paused_does_not_displace_its_clients_next),
        SCRIPT(a_handshake_that_began_in_a_partition_does_not_displace_a_connection_after_it),
        SCRIPT(a_starting_node_forwards_no_restored_datagram_on_a_port_that_was_given_away),
        SCRIPT(a_node_that_missed_two_peers_restarts_waits_for_the_file_of_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
