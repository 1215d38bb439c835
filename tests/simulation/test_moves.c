/* Traffic that moves to another node, by routes or by an election. */
#include "script.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(datagrams_keep_their_port_when_routers_notice_a_death_first),
        SCRIPT(a_reply_to_the_address_of_a_removed_node_finds_its_flow),
        SCRIPT(a_master_that_was_paused_tells_the_neighbors_though_its_successor_has_died),
        SCRIPT(a_node_catches_up_with_what_a_peer_carried_out_of_its_sight),
        SCRIPT(a_connection_that_returns_from_a_node_that_is_cut_off_goes_on),
        SCRIPT(a_master_tells_the_neighbors_after_a_rival_that_it_never_heard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
