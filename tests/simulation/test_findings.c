/* What the simulation has found, each as a script that needs no luck. */
#include "world.h"

enum { A, B, C, D };
enum { MOMENT_MS = 300 };

static struct world *create(unsigned nodes)
{
    struct world *world = world_create(1);

    world->node_count = nodes;
    world->pool_ports = 1000;
    world->settings.listed = (1u << nodes) - 1;
    return world;
}

static struct world *begin(unsigned nodes)
{
    struct world *world = create(nodes);

    world_begin(world);
    return world;
}

/* Requests go to the first, and replies to the second. With 0 the routes decide. */
static void steer(struct world *world, char requests, char replies)
{
    world->steered[ORIGINAL] = requests;
    world->steered[REPLY] = replies;
}

static void cut(struct world *world, unsigned one, unsigned other, unsigned ms)
{
    world->paths[one][other].cut_until_ms = world->paths[other][one].cut_until_ms =
        world->now_ms + ms;
}

static bool works(struct world *world, struct connection *connection)
{
    world_pass(world, MOMENT_MS);

    uint64_t since_ms = connection->next_ms = world->now_ms;

    connection->pause_ms = MOMENT_MS;
    world_pass(world, 3 * SECOND_MS);
    if (world->failure.text[0])
        fail_msg("%s", world->failure.text);
    return !connection->ended_ms && connection->heard_ms > since_ms;
}

static struct connection *open_one(struct world *world, enum way mode)
{
    struct connection *connection = hosts_open(world, mode);

    assert_true(works(world, connection));
    return connection;
}

/* The node is stopped with a client's first packets in its queue, which repeats them to another. */
static struct connection *open_past_paused_node(struct world *world, enum way mode, unsigned paused,
                                                char other)
{
    struct node *node = &world->nodes[paused];
    struct connection *connection = hosts_open(world, mode);

    steer(world, node_letter(node), 0);
    while (mode == PROXIED && connection->client.state != SOCKET_ESTABLISHED)
        world_pass(world, 1);
    node->paused_until_ms = UINT64_MAX;
    world_pass(world, 2 * MOMENT_MS);
    steer(world, other, 0);
    for (unsigned i = 0; i < 6; i++) {
        connection->next_ms = world->now_ms;
        world_pass(world, MOMENT_MS);
    }
    assert_true(connection_is_open(connection));
    node->paused_until_ms = 0;
    /* It has been out of touch, and so may run a first request again. */
    world->reached_ms = world->now_ms + SECOND_MS;
    world_pass(world, 2 * SECOND_MS);
    return connection;
}

TEST(a_late_first_packet_on_another_node_does_not_displace_the_connection)
{
    for (enum way mode = FULLNAT; mode <= PROXIED; mode++) {
        struct world *world = begin(4);
        struct connection *connection = open_past_paused_node(world, mode, A, 'b');

        steer(world, 'a', 0);
        assert_true(works(world, connection));
        node_end(&world->nodes[B], IS_KILLED);
        assert_true(works(world, connection));
        world_free(world);
    }
}

TEST(a_node_that_had_only_the_syn_asks_before_it_clears_the_server)
{
    struct world *world = begin(4);

    steer(world, 'd', '-');

    struct connection *connection = hosts_open(world, DNAT);

    world_pass(world, 40);
    cut(world, D, A, MOMENT_MS);
    steer(world, 'a', 'a');
    assert_true(works(world, connection));
    steer(world, 'a', 'd');
    assert_true(works(world, connection));
    world_free(world);
}

TEST(a_connection_that_two_nodes_opened_closes_on_both)
{
    struct world *world = begin(4);

    steer(world, 'a', 'a');
    world->nodes[A].paused_until_ms = UINT64_MAX;

    struct connection *connection = hosts_open(world, SNAT);

    world_pass(world, 40);
    steer(world, 'c', 'c');
    connection->next_ms = world->now_ms;
    world_pass(world, 200);
    world->nodes[A].paused_until_ms = 0;
    world_pass(world, 100);
    steer(world, 'a', 'a');
    assert_true(works(world, connection));
    connection_close(connection);
    world_pass(world, 2 * SECOND_MS);
    assert_int_equal(holders_of(world, connection), 0);
    world_free(world);
}

TEST(of_two_connections_with_one_port_the_one_that_the_server_has_wins)
{
    struct world *world = create(2);

    world->pool_ports = 1;
    world_begin(world);
    cut(world, A, B, 15 * SECOND_MS);
    world->reached_ms = UINT32_MAX;
    steer(world, 'a', 'a');
    open_one(world, SNAT)->next_ms = UINT64_MAX;
    steer(world, 'b', 'b');

    struct connection *younger = open_one(world, SNAT);

    world_pass(world, 12 * SECOND_MS);
    assert_true(works(world, younger));
    assert_int_equal(holders_of(world, younger), 1 << A | 1 << B);
    world_free(world);
}

TEST(a_restored_flow_catches_up_with_what_a_dead_peer_had_carried)
{
    struct world *world = begin(2);

    steer(world, 'a', 0);

    struct connection *connection = open_one(world, FULLNAT);

    node_end(&world->nodes[A], ENDS_CLEANLY);
    steer(world, 0, 0);
    for (unsigned i = 0; i < 3; i++)
        assert_true(works(world, connection));
    node_end(&world->nodes[B], IS_KILLED);
    node_start(&world->nodes[A]);
    world_pass(world, 6 * SECOND_MS);
    assert_true(works(world, connection));
    world_free(world);
}

TEST(datagrams_keep_their_port_when_routers_notice_a_death_first)
{
    struct world *world = create(3);

    world->brief_timeouts = true;
    world_begin(world);
    world_pass(world, BRIEF_TIMEOUT);
    steer(world, 'a', 0);

    struct connection *connection = open_one(world, FULLNAT_UDP);

    steer(world, '-', 'b');
    node_end(&world->nodes[A], LOSES_POWER);
    world_pass(world, SECOND_MS);
    steer(world, 'c', 'b');
    assert_true(works(world, connection));
    world_free(world);
}

TEST(a_backup_keeps_hearing_of_a_flow_while_its_owner_loses_other_peers)
{
    struct world *world = create(3);

    world->brief_timeouts = true;
    world_begin(world);
    steer(world, 'a', 0);

    struct connection *connection = open_one(world, FULLNAT);

    for (unsigned i = 0; i < 8; i++) {
        cut(world, A, C, 3500);
        world_pass(world, 5 * SECOND_MS);
        assert_int_equal(holders_of(world, connection) & 1 << B, 1 << B);
    }
    world_free(world);
}

TEST(a_reply_to_the_address_of_a_removed_node_finds_its_flow)
{
    struct world *world = begin(4);

    steer(world, 'd', 0);

    struct connection *connection = open_one(world, FULLNAT);

    node_end(&world->nodes[D], IS_KILLED);
    steer(world, 'a', 0);
    world->settings.listed &= ~(1 << D);
    for (unsigned node = A; node < D; node++)
        node_reload(&world->nodes[node]);
    /* As when it has another connection there. */
    world->nodes[C].retired_changes = 0;
    assert_true(works(world, connection));
    steer(world, 'a', 'c');
    assert_true(works(world, connection));
    world_free(world);
}

TEST(a_stand_in_is_not_released_on_the_word_of_a_node_that_has_fallen_silent)
{
    struct world *world = begin(3);

    steer(world, 'a', 0);

    struct connection *connection = open_one(world, FULLNAT);

    node_end(&world->nodes[B], IS_KILLED);
    world_pass(world, SECOND_MS);
    node_start(&world->nodes[B]);
    world_pass(world, 2 * SECOND_MS);
    node_end(&world->nodes[A], LOSES_POWER);
    node_end(&world->nodes[B], LOSES_POWER);
    steer(world, '-', '-');
    world_pass(world, 4 * SECOND_MS);
    steer(world, 0, 0);
    assert_true(works(world, connection));
    world_free(world);
}

TEST(an_active_node_that_returns_gets_the_flows_that_were_opened_in_its_place)
{
    struct world *world = begin(3);

    node_end(&world->nodes[A], IS_KILLED);

    struct connection *connection = open_one(world, SNAT);

    connection->next_ms = UINT64_MAX;
    node_start(&world->nodes[A]);
    world_pass(world, SECOND_MS);
    assert_true(holders_of(world, connection) & 1 << A);
    world_free(world);
}

TEST(a_master_that_was_paused_tells_the_neighbors_though_its_successor_has_died)
{
    struct world *world = create(2);

    world->is_pair = true;
    world_begin(world);
    world_pass(world, 3 * SECOND_MS);
    world->nodes[A].paused_until_ms = UINT64_MAX;
    world->split_until_ms = world->now_ms + 2 * SECOND_MS; /* or it would read of its rival */
    world_pass(world, SECOND_MS);
    assert_int_equal(world->gateways[LAN], B);
    node_end(&world->nodes[B], LOSES_POWER);
    world->nodes[A].paused_until_ms = 0;
    world_pass(world, SECOND_MS);
    assert_int_equal(world->gateways[LAN], A);
    world_free(world);
}

TEST(a_full_pool_does_not_take_a_flow_for_idle_that_was_busy_on_another_node)
{
    static const enum way modes[] = {SNAT_UDP, FULLNAT_UDP};

    for (size_t i = 0; i < RTE_DIM(modes); i++) {
        struct world *world = create(2);

        world->pool_ports = 1;
        world_begin(world);
        steer(world, 'a', 'a');

        struct connection *busy = open_one(world, modes[i]);

        cluster_note_move(world->nodes[A].cluster);
        steer(world, 'b', 'b');
        world_pass(world, 15 * SECOND_MS);
        busy->next_ms = UINT64_MAX;
        world_pass(world, MOMENT_MS);
        cluster_note_move(world->nodes[A].cluster);
        steer(world, 'a', 'a');

        struct connection *newcomer = hosts_open(world, modes[i]);

        assert_false(works(world, newcomer));
        assert_true(works(world, busy));
        /* But one that stays idle here still makes way. */
        connection_close(busy);
        world_pass(world, 10 * SECOND_MS);
        assert_true(works(world, newcomer));
        world_free(world);
    }
}

TEST(a_node_that_reloads_first_and_becomes_active_knows_which_ports_are_in_use)
{
    struct world *world = create(4);

    world->pool_ports = 1;
    world_begin(world);

    struct connection *older = open_one(world, SNAT);

    older->next_ms = UINT64_MAX;
    world->settings.active = C;
    node_reload(&world->nodes[C]);
    world_pass(world, MOMENT_MS);
    steer(world, 'c', 'c');
    assert_false(works(world, hosts_open(world, SNAT)));
    assert_true(works(world, older));
    world_free(world);
}

TEST(a_node_whose_predecessors_are_all_drained_knows_which_ports_are_in_use)
{
    struct world *world = create(4);

    world->pool_ports = 1;
    world_begin(world);

    struct connection *older = open_one(world, SNAT);

    older->next_ms = UINT64_MAX;
    world->nodes[A].drained = world->nodes[B].drained = true;
    world_pass(world, SECOND_MS);
    assert_false(works(world, hosts_open(world, SNAT)));
    /* The extra copies go again. */
    world->nodes[A].drained = world->nodes[B].drained = false;
    world_pass(world, 6 * SECOND_MS);
    assert_int_equal(holders_of(world, older), 1 << A | 1 << B);
    assert_true(works(world, older));
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_late_first_packet_on_another_node_does_not_displace_the_connection),
        cmocka_unit_test(a_node_that_had_only_the_syn_asks_before_it_clears_the_server),
        cmocka_unit_test(a_connection_that_two_nodes_opened_closes_on_both),
        cmocka_unit_test(of_two_connections_with_one_port_the_one_that_the_server_has_wins),
        cmocka_unit_test(a_restored_flow_catches_up_with_what_a_dead_peer_had_carried),
        cmocka_unit_test(datagrams_keep_their_port_when_routers_notice_a_death_first),
        cmocka_unit_test(a_backup_keeps_hearing_of_a_flow_while_its_owner_loses_other_peers),
        cmocka_unit_test(a_reply_to_the_address_of_a_removed_node_finds_its_flow),
        cmocka_unit_test(a_stand_in_is_not_released_on_the_word_of_a_node_that_has_fallen_silent),
        cmocka_unit_test(an_active_node_that_returns_gets_the_flows_that_were_opened_in_its_place),
        cmocka_unit_test(
            a_master_that_was_paused_tells_the_neighbors_though_its_successor_has_died),
        cmocka_unit_test(a_full_pool_does_not_take_a_flow_for_idle_that_was_busy_on_another_node),
        cmocka_unit_test(a_node_that_reloads_first_and_becomes_active_knows_which_ports_are_in_use),
        cmocka_unit_test(a_node_whose_predecessors_are_all_drained_knows_which_ports_are_in_use),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
