/* The limits on what waits for other workers and for peers. */
#include "weir/engine/replication.h"
#include "weir/engine/transfer.h"

#include "rig/harness.h"

enum { PEER = 1 };

#define SERVICE                                              \
    PORTS "memory: {flows: 1024}\n"                          \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n" \
          "services: {web: {listen: '203.0.113.10:80', mode: dnat, backends: [10.0.0.5]}}\n"

static struct packet_spec stray_ack(uint16_t port)
{
    return (struct packet_spec){
        {addr_of("192.0.2.7"), addr_of("203.0.113.10"), htons(port), htons(80), IPPROTO_TCP},
        .flags = TCP_ACK};
}

static void give_to_first_worker(struct harness *harness, struct packet_spec packet, unsigned times)
{
    struct frame frame;

    frame_write(&frame, WAN, &packet);
    for (unsigned i = 0; i < times; i++)
        harness_give(harness, 0, &frame, 1);
}

TEST(rings_are_shorter_with_more_workers)
{
    static const struct {
        unsigned workers, room;
    } rows[] = {{4, 8191}, {5, 2047}, {16, 2047}, {17, 511}};

    for (size_t i = 0; i < RTE_DIM(rows); i++) {
        struct harness *harness =
            harness_start(&(struct harness_plan){.settings = SERVICE, .workers = rows[i].workers});
        struct packet_spec packet = stray_ack(1024);

        while (engines_owner(harness->engines, &packet.tuple) == 0)
            packet.tuple.src_port++;
        give_to_first_worker(harness, packet, rows[i].room + 1);
        harness_work(harness, 0);
        assert_int_equal(harness_counters(harness).drops[DROP_HANDOFF_FULL], 1);
        harness_assert_drains(harness);
        harness_stop(harness);
    }
}

TEST(a_silent_peer_holds_only_so_much_for_a_tuple_and_for_all)
{
    enum { FOR_ONE = 64, FOR_ALL = 4096, TUPLES = 70 };
    struct harness *harness = harness_start(&(struct harness_plan){
        .settings = SERVICE "cluster: {node: a, key-file: /dev/null, nodes: {"
                            "a: {address: '10.9.0.1:1', backup: b}, "
                            "b: {address: '10.9.0.2:1', backup: a}}}\n",
        .workers = 1});

    engines_set_placement(harness->engines,
                          &(struct placement){.holders = {node_bit(PEER), node_bit(NODE_SELF)}});
    engines_set_membership(harness->engines, &(struct membership){.connected = node_bit(PEER)});
    for (unsigned tuples = 1; tuples <= TUPLES; tuples++) {
        give_to_first_worker(harness, stray_ack(tuples), FOR_ONE + 1);
        harness_settle(harness, 0);
        assert_int_equal(harness_counters(harness).held, RTE_MIN(tuples * FOR_ONE, 0u + FOR_ALL));
        assert_true(tuples > 1 || harness_counters(harness).drops[DROP_HOLD_FULL] == 1);
    }
    harness_assert_drains(harness);
    harness_stop(harness);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rings_are_shorter_with_more_workers),
        cmocka_unit_test(a_silent_peer_holds_only_so_much_for_a_tuple_and_for_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
