/* What the simulation has found, each as a script that needs no luck. */
#include "script.h"

/* The node is stopped with a client's first packets in its queue, which repeats them to another. */
static struct connection *open_past_paused_node(enum way mode, unsigned paused, char other)
{
    struct node *node = &world->nodes[paused];
    struct connection *connection = hosts_open(world, mode);

    steer(node_letter(node), 0);
    while (mode == PROXIED && connection->client.state != SOCKET_ESTABLISHED)
        pass(1);
    node->paused_until_ms = UINT64_MAX;
    pass(2 * MOMENT_MS);
    steer(other, 0);
    for (unsigned i = 0; i < 6; i++) {
        connection->next_ms = world->now_ms;
        pass(MOMENT_MS);
    }
    assert_true(connection_is_open(connection));
    node->paused_until_ms = 0;
    /* It has been out of touch, and so may run a first request again. */
    node->away_until_ms = world->now_ms + 2 * SECOND_MS;
    pass(2 * SECOND_MS);
    return connection;
}

TEST(a_late_first_packet_on_another_node_does_not_displace_the_connection)
{
    for (enum way mode = FULLNAT; mode <= PROXIED; mode++) {
        BEGIN(.nodes = 4);

        struct connection *connection = open_past_paused_node(mode, A, 'b');

        steer('a', 0);
        assert_true(works(connection));
        kill_node(B);
        assert_true(works(connection));
    }
}

TEST(a_node_that_had_only_the_syn_asks_before_it_clears_the_server)
{
    BEGIN(.nodes = 4);
    steer('d', '-');

    struct connection *connection = hosts_open(world, DNAT);

    pass(40);
    cut(D, A, MOMENT_MS);
    steer('a', 'a');
    assert_true(works(connection));
    steer('a', 'd');
    assert_true(works(connection));
}

TEST(a_connection_that_two_nodes_opened_closes_on_both)
{
    BEGIN(.nodes = 4);
    steer('a', 'a');
    world->nodes[A].paused_until_ms = UINT64_MAX;

    struct connection *connection = hosts_open(world, SNAT);

    pass(40);
    steer('c', 'c');
    connection->next_ms = world->now_ms;
    pass(200);
    world->nodes[A].paused_until_ms = 0;
    pass(100);
    steer('a', 'a');
    assert_true(works(connection));
    connection_close(connection);
    pass(2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 0);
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

TEST(datagrams_keep_their_port_when_routers_notice_a_death_first)
{
    BEGIN(.nodes = 3, .brief_timeouts = true);
    pass(BRIEF_TIMEOUT);
    steer('a', 0);

    struct connection *connection = open_one(FULLNAT_UDP);

    steer('-', 'b');
    node_end(&world->nodes[A], LOSES_POWER);
    pass(SECOND_MS);
    steer('c', 'b');
    assert_true(works(connection));
}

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

TEST(a_reply_to_the_address_of_a_removed_node_finds_its_flow)
{
    BEGIN(.nodes = 4);
    steer('d', 0);

    struct connection *connection = open_one(FULLNAT);

    kill_node(D);
    steer('a', 0);
    world->settings.listed &= ~(1 << D);
    reload_all();
    /* As when it has another connection there. */
    world->nodes[C].retired_changes = 0;
    assert_true(works(connection));
    steer('a', 'c');
    assert_true(works(connection));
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

TEST(a_master_that_was_paused_tells_the_neighbors_though_its_successor_has_died)
{
    BEGIN(.nodes = 2, .is_pair = true);
    pass(3 * SECOND_MS);
    world->nodes[A].paused_until_ms = UINT64_MAX;
    world->split_until_ms = world->now_ms + 2 * SECOND_MS; /* or it would read of its rival */
    pass(SECOND_MS);
    assert_int_equal(world->gateways[LAN], B);
    node_end(&world->nodes[B], LOSES_POWER);
    world->nodes[A].paused_until_ms = 0;
    pass(SECOND_MS);
    assert_int_equal(world->gateways[LAN], A);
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

TEST(a_node_that_passed_on_a_lost_syn_takes_the_numbers_that_the_server_has)
{
    /* Only node b has the port's last connection, and shifts the numbers of about every other. */
    for (unsigned i = 0; i < 4; i++) {
        BEGIN(.nodes = 2, .pool_ports = 1);
        connection_close(open_one(SNAT));
        pass(SECOND_MS);
        flush_untold(A, B);
        pass(SECOND_MS);
        world->rng.state += i;
        steer('a', '-');

        struct connection *connection = hosts_open(world, SNAT);

        pass(40);
        world->server_count = 0;
        steer('b', 'b');
        assert_true(works(connection));
        steer('a', 'a');
        assert_true(works(connection));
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

TEST(a_node_catches_up_with_what_a_peer_carried_out_of_its_sight)
{
    BEGIN(.nodes = 3);
    cut(A, C, MINUTE_MS);
    pass(4 * SECOND_MS);
    steer('a', 'a');

    struct connection *connection = open_one(FULLNAT);

    steer('c', 'c');
    assert_true(works(connection));
    cluster_note_move(world->nodes[A].cluster);
    steer('a', 'a');
    for (unsigned i = 0; i < 3; i++)
        assert_true(works(connection));
    kill_node(A);
    steer('c', 'c');
    assert_true(works(connection));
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

/* With one port in the pool, a second connection must get nothing, and the first must go on. */
static void assert_keeps_its_port(struct connection *older)
{
    assert_false(works(hosts_open(world, older->mode)));
    assert_null(older->excuse);
    pass(5 * SECOND_MS);
    assert_true(works(older));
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

TEST(a_first_packet_that_is_held_back_needs_no_repeat)
{
    BEGIN(.nodes = 4);
    steer('d', 'd');

    struct connection *connection = hosts_open(world, DNAT);

    connection->next_ms = UINT64_MAX;
    pass(SECOND_MS);
    assert_int_equal(connection->client.state, SOCKET_ESTABLISHED);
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

TEST(a_node_that_also_had_the_syn_does_not_time_the_connection_out)
{
    BEGIN(.nodes = 4, .brief_timeouts = true);
    steer('c', '-');

    struct connection *connection = hosts_open(world, DNAT);

    pass(MOMENT_MS);
    steer('b', 'b');
    assert_true(works(connection));
    world->settings.backup[B] = A;
    reload_all();
    for (unsigned i = 0; i < 10; i++)
        assert_true(works(connection));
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

TEST(a_connection_that_returns_from_a_node_that_is_cut_off_goes_on)
{
    for (enum way mode = FULLNAT; mode <= SNAT; mode++) {
        BEGIN(.nodes = 2);
        steer('a', 'a');

        struct connection *connection = open_one(mode);

        cut(A, B, MINUTE_MS);
        pass(5 * SECOND_MS);
        for (const char *node = "abbbba"; *node; node++) {
            steer(*node, *node);
            assert_true(works(connection));
        }
    }
}

TEST(a_master_tells_the_neighbors_after_a_rival_that_it_never_heard)
{
    for (unsigned is_cut = 0; is_cut < 2; is_cut++) {
        BEGIN(.nodes = 2, .is_pair = true);
        pass(2 * SECOND_MS);
        world->split_until_ms = world->now_ms + MINUTE_MS;
        if (is_cut)
            cut(A, B, MINUTE_MS);
        while (world->gateways[LAN] != B)
            pass(1);
        node_end(&world->nodes[B], LOSES_POWER);
        pass(2 * SECOND_MS);
        assert_int_equal(world->gateways[LAN], A);
    }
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

TEST(a_node_that_had_only_the_syn_and_can_ask_nobody_does_not_clear_the_server)
{
    BEGIN(.nodes = 2);
    cut(A, B, MINUTE_MS);
    pass(4 * SECOND_MS);
    steer('b', '-');

    struct connection *connection = hosts_open(world, DNAT);

    pass(MOMENT_MS);
    steer('a', 'a');
    assert_true(works(connection));
    connection->excuse = NULL;
    steer('a', 'b');
    works(connection);
    steer('a', 'a');
    assert_true(works(connection));
}

TEST(a_restored_flow_that_a_cookie_opened_does_not_pass_for_its_twin)
{
    BEGIN(.nodes = 4);
    steer('a', 0);

    struct connection *connection = hosts_open(world, PROXIED);

    connection->next_ms = UINT64_MAX;
    cut(A, B, 2 * SECOND_MS);
    pass(MOMENT_MS);
    node_end(&world->nodes[A], ENDS_CLEANLY);
    kill_node(B);
    steer('c', 0);
    for (unsigned i = 0; i < 3; i++)
        assert_true(works(connection));
    node_start(&world->nodes[B]);
    pass(10 * SECOND_MS);
    connection->next_ms = UINT64_MAX;
    pass(MOMENT_MS);
    hold_resends(A, C, MINUTE_MS);
    hold_resends(A, D, MINUTE_MS);
    node_start(&world->nodes[A]);
    pass(SECOND_MS);
    steer('a', 0);
    assert_true(works(connection));
    assert_null(connection->excuse);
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

TEST(a_node_gives_up_a_cookies_handshake_whose_client_has_moved_on)
{
    BEGIN(.nodes = 4);
    steer('a', '-');

    struct connection *connection = hosts_open(world, PROXIED);

    connection->next_ms = UINT64_MAX;
    pass(MOMENT_MS / 3);
    steer('c', '-');
    connection_act(world, connection);
    pass(MOMENT_MS);
    steer('c', 0);
    assert_true(works(connection));
    assert_int_equal(harness_counters(world->nodes[A].harness).flows_active, 0);
}

TEST(a_node_that_was_paused_in_a_handshake_does_not_clear_the_ports_next_user)
{
    BEGIN(.nodes = 2, .pool_ports = 1);
    steer('a', '-');
    hosts_open(world, SNAT)->next_ms = UINT64_MAX;
    pass(MOMENT_MS);
    world->server_count = 0;
    faults_pause(&world->nodes[A], 8 * SECOND_MS);
    pass(4 * SECOND_MS);
    steer('b', 'b');

    struct connection *next = open_idle(SNAT);

    steer('b', 'a');
    socket_retransmit(next->server);
    cut(A, B, 2 * SECOND_MS);
    pass(2 * SECOND_MS);
    steer('b', 'b');
    assert_true(works(next));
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(a_late_first_packet_on_another_node_does_not_displace_the_connection),
        SCRIPT(a_node_that_had_only_the_syn_asks_before_it_clears_the_server),
        SCRIPT(a_connection_that_two_nodes_opened_closes_on_both),
        SCRIPT(of_two_connections_with_one_port_the_one_that_the_server_has_wins),
        SCRIPT(a_restored_flow_catches_up_with_what_a_dead_peer_had_carried),
        SCRIPT(datagrams_keep_their_port_when_routers_notice_a_death_first),
        SCRIPT(a_backup_keeps_hearing_of_a_flow_while_its_owner_loses_other_peers),
        SCRIPT(a_reply_to_the_address_of_a_removed_node_finds_its_flow),
        SCRIPT(a_stand_in_is_not_released_on_the_word_of_a_node_that_has_fallen_silent),
        SCRIPT(an_active_node_that_returns_gets_the_flows_that_were_opened_in_its_place),
        SCRIPT(a_master_that_was_paused_tells_the_neighbors_though_its_successor_has_died),
        SCRIPT(a_full_pool_does_not_take_a_flow_for_idle_that_was_busy_on_another_node),
        SCRIPT(a_node_that_reloads_first_and_becomes_active_knows_which_ports_are_in_use),
        SCRIPT(a_node_whose_predecessors_are_all_drained_knows_which_ports_are_in_use),
        SCRIPT(a_node_that_was_active_for_a_while_hears_that_a_connection_has_closed),
        SCRIPT(a_node_that_becomes_active_does_not_take_its_predecessors_busy_flow_for_idle),
        SCRIPT(a_former_backup_that_had_carried_a_connection_hears_that_it_has_closed),
        SCRIPT(a_flow_whose_end_a_node_has_missed_makes_way_for_the_next_on_its_port),
        SCRIPT(resends_between_two_holders_keep_no_news_from_the_owner),
        SCRIPT(a_node_that_passed_on_a_lost_syn_takes_the_numbers_that_the_server_has),
        SCRIPT(a_node_keeps_the_flows_that_their_owner_takes_it_to_hold),
        SCRIPT(a_node_catches_up_with_what_a_peer_carried_out_of_its_sight),
        SCRIPT(two_nodes_that_each_see_half_of_a_close_hear_of_it_from_a_holder_that_saw_none),
        SCRIPT(a_restored_flow_that_times_out_is_not_reset_while_a_peer_may_carry_it),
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
        SCRIPT(an_active_node_gets_the_flows_of_a_dead_node_that_it_could_not_reach),
        SCRIPT(a_first_packet_that_is_held_back_needs_no_repeat),
        SCRIPT(a_peer_whose_worker_has_stalled_is_not_waited_for_without_end),
        SCRIPT(a_node_that_is_added_to_the_files_costs_the_active_node_no_copy),
        SCRIPT(a_restored_copy_outlives_a_peer_that_dies_before_it_has_sent_it_anew),
        SCRIPT(a_restored_copy_that_has_ended_makes_way_and_goes),
        SCRIPT(a_node_that_also_had_the_syn_does_not_time_the_connection_out),
        SCRIPT(a_restored_datagram_flow_does_not_displace_one_that_has_been_answered_since),
        SCRIPT(a_connection_that_returns_from_a_node_that_is_cut_off_goes_on),
        SCRIPT(a_master_tells_the_neighbors_after_a_rival_that_it_never_heard),
        SCRIPT(a_copy_outlasts_two_deaths_of_the_node_that_carries_its_flow),
        SCRIPT(a_node_that_went_on_alone_gives_out_no_port_while_a_starting_peer_sends_its_file),
        SCRIPT(a_flow_that_has_lain_in_a_queue_does_not_pass_for_younger_than_its_successor),
        SCRIPT(a_node_that_had_only_the_syn_and_can_ask_nobody_does_not_clear_the_server),
        SCRIPT(a_restored_flow_that_a_cookie_opened_does_not_pass_for_its_twin),
        SCRIPT(a_node_that_reloads_last_keeps_what_peers_send_it_for_the_new_active_node),
        SCRIPT(a_node_gives_up_a_cookies_handshake_whose_client_has_moved_on),
        SCRIPT(a_node_that_was_paused_in_a_handshake_does_not_clear_the_ports_next_user),
        SCRIPT(a_starting_node_lends_a_restored_copy_once_its_witness_falls_quiet),
        SCRIPT(a_flow_gets_a_second_holder_when_its_keeper_dies_before_it_has_sent_it),
        SCRIPT(a_flow_in_use_keeps_its_port_after_a_rival_has_lost_it),
        SCRIPT(a_node_that_was_paused_does_not_take_a_flow_for_idle_that_went_on_elsewhere),
        SCRIPT(a_pause_does_not_count_as_waiting_for_a_peer_at_a_start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
