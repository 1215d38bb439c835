/* The limits on what waits for other workers and for peers. */
#include "weir/engine/replication.h"
#include "weir/engine/transfer.h"

#include "rig/box.h"

enum { PEER = 1 };

#define SERVICE                                              \
    PORTS "memory: {flows: 1024}\n"                          \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n" \
          "services: {web: {listen: '203.0.113.10:80', mode: dnat, backends: [10.0.0.5]}}\n"

static struct sketch stray_ack(uint16_t port)
{
    return (struct sketch){
        {addr_of("192.0.2.7"), addr_of("203.0.113.10"), htons(port), htons(80), IPPROTO_TCP},
        .flags = TCP_ACK};
}

static void give_to_first_worker(struct box *box, struct sketch packet, unsigned times)
{
    struct frame frame;

    frame_write(&frame, WAN, &packet);
    for (unsigned i = 0; i < times; i++)
        box_give(box, 0, &frame, 1);
}

TEST(rings_are_shorter_with_more_workers)
{
    static const struct {
        unsigned workers, room;
    } rows[] = {{4, 6143}, {5, 1535}, {16, 1535}, {17, 383}};

    for (size_t i = 0; i < RTE_DIM(rows); i++) {
        struct box *box =
            box_start(&(struct box_plan){.settings = SERVICE, .workers = rows[i].workers});
        struct sketch packet = stray_ack(1024);

        while (engines_owner(box->engines, &packet.tuple) == 0)
            packet.tuple.src_port++;
        give_to_first_worker(box, packet, rows[i].room + 1);
        assert_int_equal(box_counters(box).drops[DROP_HANDOFF_FULL], 1);
        box_assert_drains(box);
        box_stop(box);
    }
}

TEST(a_silent_peer_holds_only_so_much_for_a_tuple_and_for_all)
{
    enum { FOR_ONE = 64, FOR_ALL = 4096, TUPLES = 70 };
    struct box *box = box_start(
        &(struct box_plan){.settings = SERVICE "cluster: {node: a, key-file: /dev/null, nodes: {"
                                               "a: {address: '10.9.0.1:1', backup: b}, "
                                               "b: {address: '10.9.0.2:1', backup: a}}}\n",
                           .workers = 1});

    engines_join(box->engines, (uint8_t[CLUSTER_NODES_MAX]){PEER, NODE_SELF});
    engines_set_membership(box->engines, &(struct membership){.connected = node_bit(PEER)});
    for (unsigned tuples = 1; tuples <= TUPLES; tuples++) {
        give_to_first_worker(box, stray_ack(tuples), FOR_ONE + 1);
        box_settle(box, 0);
        assert_int_equal(box_counters(box).held, RTE_MIN(tuples * FOR_ONE, 0u + FOR_ALL));
        assert_true(tuples > 1 || box_counters(box).drops[DROP_HOLD_FULL] == 1);
    }
    box_assert_drains(box);
    box_stop(box);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rings_are_shorter_with_more_workers),
        cmocka_unit_test(a_silent_peer_holds_only_so_much_for_a_tuple_and_for_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
