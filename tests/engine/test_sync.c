/* A flow that opened at one node of a cluster, and goes on at another. */
#include "weir/engine/replication.h"
#include "weir/engine/transfer.h"

#include "rig/harness.h"

enum { CLIENT_ISN = 1000, SERVER_ISN = 5000, PEER = 1, FAR = 1 << 30 };

#define NODE(name)                                                                            \
    PORTS "memory: {flows: 1024}\n"                                                           \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"                                  \
          "cluster:\n  node: " name "\n  key-file: /dev/null\n  nodes:\n"                     \
          "    a: {address: '10.9.0.1:7400', backup: b}\n"                                    \
          "    b: {address: '10.9.0.2:7400', backup: a}\n"                                    \
          "pools: {local: {nodes: {a: [10.1.0.1], b: [10.1.0.2]}}}\n"                         \
          "services:\n"                                                                       \
          "  web: {listen: '203.0.113.10:80', pool: local, backends: [10.0.0.5]}\n"           \
          "  tls: {listen: '203.0.113.10:443', pool: local, backends: [10.0.0.5], synproxy: " \
          "always}\n"

static struct harness *start_node(const char *settings)
{
    struct harness *harness =
        harness_start(&(struct harness_plan){.settings = settings, .workers = 1});

    engines_set_placement(harness->engines,
                          &(struct placement){.holders = {node_bit(PEER), node_bit(NODE_SELF)}});
    engines_set_membership(
        harness->engines,
        &(struct membership){.connected = node_bit(PEER), .complete = true, .admitting = true});
    return harness;
}

static struct tuple from_client_to(uint16_t port)
{
    return (struct tuple){addr_of("192.0.2.7"), addr_of("203.0.113.10"), htons(4000), htons(port),
                          IPPROTO_TCP};
}

static unsigned from_client(struct harness *harness, uint8_t flags, uint32_t seq)
{
    harness->sent.count = 0;
    return harness_send(harness, WAN,
                        &(struct packet_spec){from_client_to(80), .seq = seq, .ack = SERVER_ISN + 1,
                                              .flags = flags, .window = 1000});
}

static void open_flow(struct harness *harness)
{
    assert_int_equal(from_client(harness, TCP_SYN, CLIENT_ISN), 1);

    struct packet_spec syn = harness_sent(harness, 0);

    harness_send(harness, LAN,
                 &(struct packet_spec){tuple_reversed(&syn.tuple), .seq = SERVER_ISN,
                                       .ack = CLIENT_ISN + 1, .flags = TCP_SYN | TCP_ACK,
                                       .window = 1000});
    assert_int_equal(from_client(harness, TCP_ACK, CLIENT_ISN + 1), 1);
}

/* Takes the worker's notes, and counts those of one kind. */
static unsigned notes_of(struct harness *harness, enum sync_kind kind)
{
    unsigned count = 0;

    for (struct sync_message message; engine_take_sync(harness_engine(harness, 0), &message, 1);)
        count += message.kind == kind;
    return count;
}

static void replicate(struct harness *from, struct harness *to)
{
    for (struct sync_message message; engine_take_sync(harness_engine(from, 0), &message, 1);) {
        message.from = message.owner = PEER;
        assert_true(engine_put_sync(harness_engine(to, 0), &message));
    }
    harness_settle(to, 0);
}

/* The RST finds the copy its next hop, after which the fast path would learn from no segment. */
TEST(a_copy_learns_from_its_first_segment_even_after_a_reset_has_passed)
{
    struct harness *owner = start_node(NODE("a")), *backup = start_node(NODE("b"));

    open_flow(owner);
    replicate(owner, backup);
    assert_int_equal(harness_counters(backup).flows_active, 1);
    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 1);
    assert_int_equal(from_client(backup, TCP_ACK, CLIENT_ISN + 1), 1);
    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 0);
    harness_settle(backup, SECOND_MS);
    assert_int_equal(harness_counters(backup).drops[DROP_TCP_BAD_RESET], 1);
    harness_stop(owner);
    harness_stop(backup);
}

static struct harness *carried_copy(struct harness *owner)
{
    struct harness *backup = start_node(NODE("b"));

    open_flow(owner);
    replicate(owner, backup);
    assert_int_equal(from_client(backup, TCP_ACK, CLIENT_ISN + 1), 1);
    notes_of(backup, SYNC_FLOW);
    return backup;
}

TEST(a_flow_is_followed_after_its_peer_has_died_with_the_latest_numbers)
{
    struct harness *owner = start_node(NODE("a")), *backup = carried_copy(owner);

    engines_set_membership(backup->engines, &(struct membership){.admitting = true, .losses = 1});
    harness_settle(backup, SECOND_MS);
    assert_int_equal(from_client(backup, TCP_ACK, CLIENT_ISN + FAR), 1);
    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 1);
    harness_stop(owner);
    harness_stop(backup);
}

TEST(a_flow_is_followed_after_a_peer_has_carried_it_for_3_gib)
{
    struct harness *owner = start_node(NODE("a")), *backup = carried_copy(owner);
    const uint32_t seq = CLIENT_ISN + 3u * FAR;
    struct sync_message message = {.kind = SYNC_FLOW, .from = PEER, .owner = PEER};

    harness_settle(backup, MINUTE_MS);
    assert_int_equal(
        engine_export_flows(harness_engine(owner, 0), &(uint32_t){0}, &message.flow, 1), 1);
    message.flow.sides[ORIGINAL].next = message.flow.sides[ORIGINAL].acked = seq;
    message.flow.age_ms += MINUTE_MS;
    assert_true(engine_put_sync(harness_engine(backup, 0), &message));
    harness_settle(backup, 0);
    assert_int_equal(from_client(backup, TCP_ACK, seq), 1);
    assert_int_equal(from_client(backup, TCP_RST, seq), 1);
    harness_stop(owner);
    harness_stop(backup);
}

static void hear_of_recovered(struct harness *harness, struct wire_flow flow)
{
    flow.flags |= WIRE_STALE;
    assert_true(engine_put_sync(harness_engine(harness, 0),
                                &(struct sync_message){SYNC_FLOW, PEER, PEER, .resent = true,
                                                       .unused = true, .flow = flow}));
    harness_settle(harness, 0);
}

static struct wire_flow only_flow(struct harness *harness)
{
    struct wire_flow flows[2];

    assert_int_equal(engine_export_flows(harness_engine(harness, 0), &(uint32_t){0}, flows, 2), 1);
    return flows[0];
}

/* After 2 GiB, old numbers look like later ones. */
TEST(a_peers_journal_does_not_change_the_numbers_of_a_flow_in_use)
{
    struct harness *owner = start_node(NODE("a")), *backup = carried_copy(owner);
    struct wire_flow old = only_flow(owner);

    old.sides[ORIGINAL].next = old.sides[ORIGINAL].acked -= 3u * FAR;
    hear_of_recovered(backup, old);
    assert_int_equal(from_client(backup, TCP_RST, old.sides[ORIGINAL].next), 0);
    harness_stop(owner);
    harness_stop(backup);
}

TEST(a_peers_journal_does_not_take_the_port_of_a_flow_in_use)
{
    struct harness *harness = start_node(NODE("a") "  dns: {listen: '203.0.113.10:53', protocol: "
                                                   "udp, pool: local, backends: [10.0.0.5]}\n");
    struct packet_spec query = {.tuple = from_client_to(53)};
    struct sync_message message;

    query.tuple.protocol = IPPROTO_UDP;
    harness_pass(harness, LAN, packet_spec_answer(harness_pass(harness, WAN, query)));

    struct wire_flow old = only_flow(harness);

    old.tuples[ORIGINAL].src_port++;
    old.age_ms = 2 * SECOND_MS;
    hear_of_recovered(harness, old);
    while (engine_take_sync(harness_engine(harness, 0), &message, 1)) {
        if (message.to == node_bit(NODE_SELF))
            engine_put_sync(harness_engine(harness, 0), &message);
        harness_settle(harness, 0);
    }
    assert_int_equal(only_flow(harness).tuples[ORIGINAL].src_port, query.tuple.src_port);
    harness_stop(harness);
}

TEST(a_reset_that_does_not_fit_waits_for_the_peers_numbers)
{
    struct harness *owner = start_node(NODE("a")), *backup = carried_copy(owner);

    assert_int_equal(from_client(backup, TCP_RST, CLIENT_ISN + FAR), 0);
    assert_int_equal(notes_of(backup, SYNC_LOOKUP), 1);
    assert_int_equal(harness_counters(backup).held, 1);
    harness_settle(backup, SECOND_MS);
    assert_int_equal(harness_counters(backup).drops[DROP_TCP_BAD_RESET], 1);
    harness_stop(owner);
    harness_stop(backup);
}

TEST(the_packet_that_ends_a_long_silence_is_told_at_once)
{
    struct harness *owner = start_node(NODE("a") "timeouts: {tcp-established: 100s}\n");

    open_flow(owner);
    for (unsigned second = 0; second < 90; second++)
        harness_settle(owner, SECOND_MS);
    notes_of(owner, SYNC_FLOW);
    assert_int_equal(from_client(owner, TCP_ACK, CLIENT_ISN + 1), 1);
    assert_int_equal(notes_of(owner, SYNC_FLOW), 1);
    harness_stop(owner);
}

/* A RST at the timeout must bear them. Both packets come within one millisecond. */
TEST(the_last_numbers_are_told_even_if_they_came_with_the_news_before)
{
    struct harness *owner = start_node(NODE("a") "timeouts: {tcp-established: 100s}\n");
    struct sync_message message;

    open_flow(owner);
    notes_of(owner, SYNC_FLOW);
    assert_int_equal(from_client(owner, TCP_ACK, CLIENT_ISN + 500), 1);
    harness_settle(owner, MINUTE_MS);
    assert_int_equal(engine_take_sync(harness_engine(owner, 0), &message, 1), 1);
    assert_int_equal(message.flow.sides[ORIGINAL].next, CLIENT_ISN + 500);
    harness_stop(owner);
}

TEST(a_request_with_a_good_cookie_is_asked_about_only_while_flows_may_have_moved)
{
    for (unsigned moved = 0; moved < 2; moved++) {
        struct harness *harness = start_node(NODE("b"));
        struct packet_spec syn = {.tuple = from_client_to(443), .flags = TCP_SYN, .window = 1000};

        engines_set_membership(harness->engines,
                               &(struct membership){node_bit(PEER), harness->now_ms,
                                                    .complete = true, .admitting = true});
        harness_settle(harness, moved ? SECOND_MS : HOUR_MS);

        struct packet_spec request = packet_spec_answer(harness_pass(harness, WAN, syn));

        request.data_size = 10;
        assert_int_equal(harness_send(harness, WAN, &request), !moved);
        assert_int_equal(notes_of(harness, SYNC_LOOKUP), moved);
        harness_settle(harness, SECOND_MS);
        assert_int_equal(harness_counters(harness).flows_active, 1);
        harness_stop(harness);
    }
}

TEST(restored_copies_make_room_for_those_that_replace_them)
{
    struct harness *owner = start_node(NODE("a")), *backup = start_node(NODE("b"));
    struct engine *engine = harness_engine(backup, 0);

    open_flow(owner);

    struct wire_flow ended = only_flow(owner);
    struct tuple live = ended.tuples[ORIGINAL];

    while (harness_counters(backup).flows_active < harness_counters(backup).flows_capacity) {
        ended.tuples[ORIGINAL].src_port++;
        ended.tuples[REPLY].dst_port++;
        engine_import_copies(engine, &ended, &(struct copy_origin){.owner = PEER}, 1);
    }
    engine_put_sync(engine,
                    &(struct sync_message){.kind = SYNC_DOUBT, .batch.owners = node_bit(PEER)});
    replicate(owner, backup);
    engine_put_sync(engine,
                    &(struct sync_message){.kind = SYNC_FORGET, .batch.owners = node_bit(PEER)});
    harness_settle(backup, 0);
    assert_int_equal(harness_counters(backup).flows_active, 1);
    assert_true(tuple_equal(harness_flows(backup, &(unsigned){0})->tuples, &live));
    harness_stop(owner);
    harness_stop(backup);
}

TEST(an_owner_asks_before_it_resets_a_flow_that_may_have_moved)
{
    for (unsigned is_carried = 0; is_carried < 2; is_carried++) {
        struct harness *owner = start_node(NODE("a") "timeouts: {tcp-established: 100s}\n");

        open_flow(owner);
        engines_set_membership(owner->engines,
                               &(struct membership){node_bit(PEER), owner->now_ms, .complete = true,
                                                    .admitting = true});

        struct sync_message answer = {SYNC_ANSWER, PEER, PEER, .flow = only_flow(owner)};

        owner->sent.count = 0;
        for (unsigned second = 0; second < 101; second++)
            harness_settle(owner, SECOND_MS);
        assert_int_equal(notes_of(owner, SYNC_LOOKUP), 1);
        if (is_carried)
            engine_put_sync(harness_engine(owner, 0), &answer);
        harness_settle(owner, 0);
        harness_settle(owner, 3 * SECOND_MS);
        assert_int_equal(harness_counters(owner).flows_active, is_carried);
        assert_int_equal(notes_of(owner, SYNC_END), !is_carried);
        harness_stop(owner);
    }
}

/* Only what the other end says is believed, so the forger's numbers make no RST fit. */
TEST(a_blind_segment_moves_no_numbers_while_a_peer_is_down)
{
    struct harness *owner = start_node(NODE("a"));

    open_flow(owner);
    engines_set_membership(owner->engines, &(struct membership){.admitting = true});
    for (unsigned i = 0; i < 3; i++)
        from_client(owner, TCP_ACK, CLIENT_ISN + FAR);
    assert_int_equal(from_client(owner, TCP_RST, CLIENT_ISN + FAR), 0);
    harness_stop(owner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_learns_from_its_first_segment_even_after_a_reset_has_passed),
        cmocka_unit_test(a_flow_is_followed_after_its_peer_has_died_with_the_latest_numbers),
        cmocka_unit_test(a_flow_is_followed_after_a_peer_has_carried_it_for_3_gib),
        cmocka_unit_test(a_peers_journal_does_not_change_the_numbers_of_a_flow_in_use),
        cmocka_unit_test(a_peers_journal_does_not_take_the_port_of_a_flow_in_use),
        cmocka_unit_test(a_reset_that_does_not_fit_waits_for_the_peers_numbers),
        cmocka_unit_test(the_packet_that_ends_a_long_silence_is_told_at_once),
        cmocka_unit_test(the_last_numbers_are_told_even_if_they_came_with_the_news_before),
        cmocka_unit_test(
            a_request_with_a_good_cookie_is_asked_about_only_while_flows_may_have_moved),
        cmocka_unit_test(restored_copies_make_room_for_those_that_replace_them),
        cmocka_unit_test(an_owner_asks_before_it_resets_a_flow_that_may_have_moved),
        cmocka_unit_test(a_blind_segment_moves_no_numbers_while_a_peer_is_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
