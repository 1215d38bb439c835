/* A flow that opened at one node of a cluster, and goes on at another. */
#include "weir/engine/replication.h"

#include "rig/box.h"

enum { CLIENT_ISN = 1000, SERVER_ISN = 5000, PEER = 1, FAR = 1 << 30 };

#define NODE(name)                                                        \
    PORTS "memory: {flows: 1024}\n"                                       \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"              \
          "cluster:\n  node: " name "\n  key-file: /dev/null\n  nodes:\n" \
          "    a: {address: '10.9.0.1:7400', backup: b}\n"                \
          "    b: {address: '10.9.0.2:7400', backup: a}\n"                \
          "pools: {local: {nodes: {a: [10.1.0.1], b: [10.1.0.2]}}}\n"     \
          "services: {web: {listen: '203.0.113.10:80', pool: local, backends: [10.0.0.5]}}\n"

static struct box *start_node(const char *settings)
{
    struct box *box = box_start(&(struct box_plan){.settings = settings, .workers = 1});

    crew_join(box->crew, (uint8_t[CLUSTER_NODES_MAX]){PEER, NODE_SELF});
    crew_set_membership(
        box->crew,
        &(struct membership){.connected = node_bit(PEER), .complete = true, .admitting = true});
    return box;
}

static unsigned from_client(struct box *box, uint8_t flags, uint32_t seq)
{
    box->sent.count = 0;
    return box_send(box, WAN,
                    &(struct sketch){{addr_of("192.0.2.7"), addr_of("203.0.113.10"), htons(4000),
                                      htons(80), IPPROTO_TCP},
                                     .seq = seq,
                                     .ack = SERVER_ISN + 1,
                                     .flags = flags,
                                     .window = 1000});
}

static void open_flow(struct box *box)
{
    assert_int_equal(from_client(box, TCP_SYN, CLIENT_ISN), 1);

    struct sketch syn = box_sent(box, 0);

    box_send(box, LAN,
             &(struct sketch){tuple_reversed(&syn.tuple), .seq = SERVER_ISN, .ack = CLIENT_ISN + 1,
                              .flags = TCP_SYN | TCP_ACK, .window = 1000});
    assert_int_equal(from_client(box, TCP_ACK, CLIENT_ISN + 1), 1);
}

static void replicate(struct box *from, struct box *to)
{
    for (struct note note; engine_take_notes(box_engine(from, 0), &note, 1);) {
        note.from = note.owner = PEER;
        assert_true(engine_put_note(box_engine(to, 0), &note));
    }
    box_settle(to, 0);
}

/* The RST finds the copy its next hop, after which the fast path would learn from no segment. */
TEST(a_copy_learns_from_its_first_segment_even_after_a_reset_has_passed)
{
    struct box *owner = start_node(NODE("a")), *backup = start_node(NODE("b"));

    open_flow(owner);
    replicate(owner, backup);
    assert_int_equal(box_counters(backup).flows_active, 1);
    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 1);
    assert_int_equal(from_client(backup, TCP_ACK, CLIENT_ISN + 1), 1);
    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 0);
    assert_int_equal(box_counters(backup).drops[DROP_TCP_BAD_RESET], 1);
    box_stop(owner);
    box_stop(backup);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_learns_from_its_first_segment_even_after_a_reset_has_passed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
