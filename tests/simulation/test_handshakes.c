/* Handshakes that more than one node sees. */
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(a_late_first_packet_on_another_node_does_not_displace_the_connection),
        SCRIPT(a_node_that_had_only_the_syn_asks_before_it_clears_the_server),
        SCRIPT(a_connection_that_two_nodes_opened_closes_on_both),
        SCRIPT(a_node_that_passed_on_a_lost_syn_takes_the_numbers_that_the_server_has),
        SCRIPT(a_node_that_also_had_the_syn_does_not_time_the_connection_out),
        SCRIPT(a_node_that_had_only_the_syn_and_can_ask_nobody_does_not_clear_the_server),
        SCRIPT(a_restored_flow_that_a_cookie_opened_does_not_pass_for_its_twin),
        SCRIPT(a_node_gives_up_a_cookies_handshake_whose_client_has_moved_on),
        SCRIPT(a_node_that_was_paused_in_a_handshake_does_not_clear_the_ports_next_user),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
