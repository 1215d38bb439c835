/* The engine when things around it fail, run out or are chosen to hurt. */
#include <limits.h>

#include <rte_hash_crc.h>

#include "weir/engine/transfer.h"

#include "rig/harness.h"
#include "rig/heap.h"
#include "rig/neighbor.h"

enum { FLOWS = 4096, PLAIN = 1, PROXIED = 2, DNAT = 2, STICKY = 2 };

#define RULES                                                                                      \
    "ports:\n"                                                                                     \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/64']}\n"                         \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"               \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"        \
    "neighbors: {198.51.100.254: '02:00:00:00:00:fe', '2001:db8:1::fe': '02:00:00:00:00:fe'}\n"    \
    "forwarding: [[wan, lan]]\n"                                                                   \
    "pools: {local: {addresses: [10.0.9.1, 'fd00::9:1']}}\n"                                       \
    "x-four: &four {pool: local, backends: [10.0.5.1]}\n"                                          \
    "services:\n"                                                                                  \
    "  udp: {<<: *four, listen: '192.0.2.1:1', protocol: udp}\n"                                   \
    "  udp6: {listen: '[2001:db8::1]:1', protocol: udp, pool: local, backends: ['fd00::5:1']}\n"   \
    "  dnat: {listen: '192.0.2.1:2', protocol: udp, mode: dnat, backends: [10.0.5.1]}\n"           \
    "  sticky: {listen: '[2001:db8::1]:2', protocol: udp, pool: local, backends: ['fd00::5:1'],\n" \
    "           persistence: 1m}\n"                                                                \
    "  plain: {<<: *four, listen: '192.0.2.1:1'}\n"                                                \
    "  proxied: {<<: *four, listen: '192.0.2.1:2', synproxy: always}\n"

static const char settings[] = "memory: {flows: 4096, neighbors: 64}\n" RULES;

static struct harness *start(struct harness_plan plan)
{
    plan.settings = settings;
    return harness_start(&plan);
}

static void stop(struct harness *harness)
{
    harness_assert_drains(harness);
    harness_stop(harness);
}

static uint64_t drops(const struct harness *harness, enum drop reason)
{
    return harness_counters(harness).drops[reason];
}

static struct packet_spec datagram(enum family family, unsigned client, uint16_t service)
{
    return (struct packet_spec){
        .tuple = {addr_add(ADDR(family == IPV4 ? "100.64.0.1" : "2001:db8:7::1"), client),
                  addr_of(family == IPV4 ? "192.0.2.1" : "2001:db8::1"), htons(4000),
                  htons(service), IPPROTO_UDP}};
}

static struct packet_spec syn(unsigned client, uint16_t service)
{
    struct packet_spec segment = datagram(IPV4, client, service);

    segment.tuple.protocol = IPPROTO_TCP;
    segment.flags = TCP_SYN;
    return segment;
}

static void give(struct harness *harness, unsigned worker, struct packet_spec packet,
                 unsigned times)
{
    struct frame frame;

    frame_write(&frame, WAN, &packet);
    while (times--)
        harness_give(harness, worker, &frame, 1);
}

static void assert_restored(struct packet_spec reply, struct packet_spec request)
{
    assert_memory_equal(&reply.tuple, (struct tuple[]){tuple_reversed(&request.tuple)},
                        sizeof(struct tuple));
}

TEST(without_mbufs_flows_and_cookies_go_on_and_the_rest_is_repeated)
{
    struct harness *harness = start((struct harness_plan){.workers = 2});
    struct packet_spec request = datagram(IPV4, 0, PLAIN), expired = request;

    harness->buffers.allowance = 0;
    assert_restored(
        harness_pass(harness, LAN, packet_spec_answer(harness_pass(harness, WAN, request))),
        request);
    expired.ttl = 1;
    assert_int_equal(harness_send(harness, WAN, &expired), 0);
    assert_int_equal(drops(harness, DROP_NO_BUFFER), 1);

    struct packet_spec ack = packet_spec_answer(harness_pass(harness, WAN, syn(0, PROXIED)));

    assert_int_equal(harness_send(harness, WAN, &ack), 0);
    assert_int_equal(drops(harness, DROP_NO_BUFFER), 2);
    harness_assert_balanced(harness);
    harness->buffers.allowance = UINT_MAX;
    harness_settle(harness, SECOND_MS);
    assert_int_equal(harness_sent(harness, 0).flags, TCP_SYN);
    stop(harness);
}

TEST(a_datagram_may_run_out_of_mbufs_at_any_fragment)
{
    struct harness *harness = start((struct harness_plan){.workers = 1});
    struct packet_spec request = datagram(IPV6, 0, PLAIN);
    struct frames pieces = {0};
    struct frame whole;

    request.data_size = 4000;
    frame_write(&whole, WAN, &request);
    frame_fragment(&whole, 1280, 1, &pieces);
    for (unsigned allowance = 0; allowance <= pieces.count; allowance++) {
        harness->sent.count = 0;
        harness->buffers.allowance = allowance;
        harness_give(harness, 0, pieces.items, pieces.count);
        harness_settle(harness, 1);
        assert_int_equal(harness->sent.count, allowance);
        harness_assert_balanced(harness);
    }
    assert_int_equal(drops(harness, DROP_NO_BUFFER), pieces.count);
    free(pieces.items);
    stop(harness);
}

TEST(engines_that_cannot_get_one_of_their_tables_say_so_and_keep_none)
{
    struct harness *harness = start((struct harness_plan){.workers = 1});
    struct engines_setup setup = {.workers = 2, .flows = 64, .neighbors = 16, .fragments = 16};
    unsigned blocks = heap.blocks, allowance = 0;
    struct error error;

    for (bool made = false; !made; allowance++) {
        heap.allowance = allowance;

        struct engines *engines = engines_create(&setup, &error);

        made = engines && engines_allocate(engines, 2 * FEATURE_CLUSTER - 1, &error);
        assert_true(made || strstr(error.text, "lower memory.flows"));
        engines_free(engines);
        assert_int_equal(heap.blocks, blocks);
    }
    assert_true(allowance > 20);
    heap.allowance = UINT_MAX;
    stop(harness);
}

/* The next request, from `*client` on, that this worker owns. */
static struct packet_spec owned_by(const struct harness *harness, unsigned worker, unsigned *client,
                                   uint16_t service)
{
    for (;;) {
        struct packet_spec request = datagram(IPV4, (*client)++, service);

        if (engines_owner(harness->engines, &request.tuple) == worker)
            return request;
    }
}

TEST(a_stalled_worker_fills_its_rings_and_loses_no_stub_or_port)
{
    enum { FLOOD = 10000, ROOM_FOR_NOTICES = 6143 };
    struct harness *harness = harness_start(
        &(struct harness_plan){.settings = "memory: {flows: 32768}\n" RULES, .workers = 2});
    unsigned client = 0;

    while (harness_counters(harness).stubs < ROOM_FOR_NOTICES + 100)
        harness_pass(harness, WAN, owned_by(harness, 0, &client, DNAT));

    /* Worker 1 takes no turn from here on. */
    assert_false(engine_has_sent_to(harness_engine(harness, 0), 1));
    give(harness, 0, owned_by(harness, 1, &client, PLAIN), FLOOD);
    harness_work(harness, 0);
    assert_true(engine_has_sent_to(harness_engine(harness, 0), 1));
    assert_int_equal(harness->buffers.in_use, 8191);
    assert_int_equal(drops(harness, DROP_HANDOFF_FULL) + harness->buffers.in_use, FLOOD);
    harness_flush(harness, 0);
    harness->sent.count = 0;
    give(harness, 0, owned_by(harness, 0, &client, PLAIN), 1);
    harness_work(harness, 0);
    assert_int_equal(harness->sent.count, 1);
    assert_int_not_equal(harness_counters(harness).stubs, 0);

    harness_settle(harness, 1);
    assert_int_equal(harness_counters(harness).stubs, 0);
    assert_int_equal(harness->sent.count, 1 + FLOOD - drops(harness, DROP_HANDOFF_FULL));
    stop(harness);
}

/* Lets time pass, and counts the questions for this neighbor. */
static unsigned questions_within(struct harness *harness, unsigned ms, const struct addr *neighbor)
{
    unsigned count = 0;

    for (unsigned passed = 0; passed < ms; passed += 50) {
        struct addr sought, asker;

        harness->sent.count = 0;
        harness_settle(harness, 50);
        for (unsigned i = 0; i < harness->sent.count; i++)
            count += neighbor_is_sought(&harness->sent.items[i], &sought, &asker) &&
                     addr_equal(&sought, neighbor);
    }
    return count;
}

static void announce(struct harness *harness, const struct addr *neighbor, uint8_t mac)
{
    struct frame frame;

    harness->sent.count = 0;
    neighbor_write(&frame, LAN, false, neighbor, &(struct mac){{2, 0, 0, 0, 0, mac}},
                   ADDR(addr_family(neighbor) == IPV4 ? "10.0.0.1" : "fd00::1"));
    harness_give(harness, harness->workers - 1, &frame, 1);
    harness_settle(harness, 0);
}

static struct packet_spec routed_to(const struct addr *neighbor)
{
    struct packet_spec packet = datagram(addr_family(neighbor), 0, PLAIN);

    packet.tuple.dst = *neighbor;
    return packet;
}

/* The clock starts so that its low 16 and 32 bits wrap between two questions. */
TEST(a_silent_neighbor_is_asked_four_times_and_then_given_up)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct harness *harness = start(
            (struct harness_plan){.workers = 1, .online = true, .start_ms = (1ULL << 32) - 600});
        struct addr neighbor = addr_of(family == IPV4 ? "10.0.7.7" : "fd00::7:7");

        give(harness, 0, routed_to(&neighbor), 1030);
        assert_int_equal(drops(harness, DROP_HOLD_FULL), 1030 - 1024);
        assert_int_equal(questions_within(harness, 3000, &neighbor), 4);
        assert_int_equal(harness->buffers.in_use, 1024);
        assert_int_equal(questions_within(harness, 10000, &neighbor), 0);
        assert_int_equal(drops(harness, DROP_NEIGHBOR_UNRESOLVED), 1024);

        give(harness, 0, routed_to(&neighbor), 3);
        assert_int_equal(questions_within(harness, 50, &neighbor), 1);
        announce(harness, &neighbor, 7);
        assert_int_equal(harness->sent.count, 3);
        stop(harness);
    }
}

TEST(a_scan_of_an_empty_subnet_leaves_room_for_others)
{
    struct harness *harness = start((struct harness_plan){.workers = 1, .online = true});

    harness_settle(harness, 1);
    announce(harness, ADDR("10.0.5.1"), 5);
    for (unsigned host = 0; host < 100; host++)
        give(harness, 0, routed_to((struct addr[]){addr_add(ADDR("10.0.7.1"), host)}), 200);
    harness_settle(harness, 0);
    assert_int_equal(harness_counters(harness).held, 4096);
    assert_int_not_equal(drops(harness, DROP_NEIGHBOR_TABLE_FULL), 0);

    struct packet_spec ack = packet_spec_answer(harness_pass(harness, WAN, syn(0, PROXIED)));

    ack.data_size = 10;
    assert_int_equal(
        harness_send(harness, LAN,
                     (struct packet_spec[]){packet_spec_answer(harness_pass(harness, WAN, ack))}),
        2);
    assert_int_equal(harness_sent(harness, 1).data_size, 10);
    stop(harness);
}

static void assert_all_flows_go_to(struct harness *harness, enum family family, uint8_t mac)
{
    for (unsigned client = 0; client < 20; client++) {
        harness_pass(harness, WAN, datagram(family, client, PLAIN));
        assert_int_equal(harness->sent.items->bytes[5], mac);
    }
}

TEST(open_flows_follow_a_neighbor_to_its_new_mac)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct harness *harness = start((struct harness_plan){.workers = 3, .online = true});
        struct addr backend = addr_of(family == IPV4 ? "10.0.5.1" : "fd00::5:1");

        harness_settle(harness, 1);
        announce(harness, &backend, 1);
        assert_all_flows_go_to(harness, family, 1);
        announce(harness, &backend, 2);
        assert_all_flows_go_to(harness, family, 2);

        /* One that changes in silence is found by the next refresh. */
        assert_int_equal(questions_within(harness, 14900, &backend), 0);
        assert_int_equal(questions_within(harness, 200, &backend), 1);
        announce(harness, &backend, 3);
        assert_all_flows_go_to(harness, family, 3);
        stop(harness);
    }
}

TEST(timeouts_and_cookies_hold_as_the_clock_wraps)
{
    for (unsigned bit = 31; bit <= 33; bit++) {
        struct harness *harness =
            start((struct harness_plan){.workers = 2, .start_ms = (1ULL << bit) - 10 * SECOND_MS});
        struct packet_spec reply =
            packet_spec_answer(harness_pass(harness, WAN, datagram(IPV4, 0, PLAIN)));
        struct packet_spec in_time =
            packet_spec_answer(harness_pass(harness, WAN, syn(0, PROXIED)));
        struct packet_spec late = packet_spec_answer(harness_pass(harness, WAN, syn(1, PROXIED)));

        harness_pass(harness, LAN, reply);
        harness_settle(harness, 63 * SECOND_MS);
        assert_int_equal(harness_send(harness, LAN,
                                      (struct packet_spec[]){
                                          packet_spec_answer(harness_pass(harness, WAN, in_time))}),
                         1);
        harness_settle(harness, 66 * SECOND_MS);
        assert_int_equal(harness_send(harness, WAN, &late), 0);
        assert_int_equal(drops(harness, DROP_BAD_COOKIE), 1);
        harness_settle(harness, (299 - 63 - 66) * SECOND_MS);
        assert_int_equal(harness_counters(harness).flows_expired, 0);
        harness_settle(harness, 2 * SECOND_MS);
        assert_int_equal(harness_counters(harness).flows_expired, 1);
        stop(harness);
    }
}

TEST(a_flow_outlives_a_whole_turn_of_the_32_bit_clock)
{
    struct harness *harness = start((struct harness_plan){.workers = 1});
    struct packet_spec ack = packet_spec_answer(
        harness_pass(harness, LAN, packet_spec_answer(harness_pass(harness, WAN, syn(0, PLAIN)))));

    for (unsigned hours = 0; hours < 52 * 24; hours += 2) {
        harness_pass(harness, WAN, ack);
        harness_settle(harness, 2 * HOUR_MS);
    }
    assert_int_equal(harness_counters(harness).flows_active, 1);
    harness_settle(harness, 5 * MINUTE_MS);
    assert_int_equal(harness_counters(harness).flows_active, 0);
    stop(harness);
}

/* Every request must get a flow that lasts, up to the table's whole size. */
static void assert_table_takes(struct harness *harness,
                               struct packet_spec (*request)(unsigned number))
{
    static struct tuple replies[FLOWS];

    for (unsigned i = 0; i < FLOWS; i++)
        replies[i] = packet_spec_answer(harness_pass(harness, WAN, request(i))).tuple;
    for (unsigned i = 0; i < FLOWS; i++)
        assert_restored(harness_pass(harness, LAN, (struct packet_spec){.tuple = replies[i]}),
                        request(i));
    assert_int_equal(harness_counters(harness).flows_active, FLOWS);
}

/* Adding a multiple of its polynomial changes no CRC32C, whatever the seed or what lies around. */
static struct packet_spec with_one_crc(unsigned number)
{
    const uint64_t polynomial = 0x105ec76f1;
    struct packet_spec request = datagram(IPV6, 0, STICKY);
    uint32_t crc = rte_hash_crc(&request.tuple, sizeof(request.tuple), number);

    for (unsigned bit = 0; number >> bit; bit++)
        request.tuple.src.halves[1] ^= (number >> bit & 1) * htole64(polynomial << bit);
    assert_int_equal(rte_hash_crc(&request.tuple, sizeof(request.tuple), number), crc);
    return request;
}

/* These agree under any hash that first folds its key by exclusive or. */
static struct packet_spec with_one_parity(unsigned number)
{
    struct packet_spec request = datagram(IPV6, 0, STICKY);

    request.tuple.src.words[1] ^= number;
    request.tuple.src.words[3] ^= number;
    return request;
}

/* And these under one that loses the top of a word, as a product does. */
static struct packet_spec with_only_top_bits(unsigned number)
{
    struct packet_spec request = datagram(IPV6, 0, STICKY);

    request.tuple.src.halves[1] ^= (uint64_t)number << 52;
    return request;
}

TEST(keys_that_collide_under_common_hashes_fill_the_whole_table)
{
    struct packet_spec (*const kinds[])(unsigned) = {with_one_crc, with_one_parity,
                                                     with_only_top_bits};

    for (size_t i = 0; i < RTE_DIM(kinds); i++) {
        struct harness *harness = start((struct harness_plan){.workers = 1, .secret = i});

        assert_table_takes(harness, kinds[i]);
        assert_int_equal(harness_counters(harness).persistent_clients, FLOWS);
        stop(harness);
    }
}

TEST(keys_that_rss_sends_to_one_worker_fill_only_its_share)
{
    struct harness *harness = start((struct harness_plan){.workers = 4});
    unsigned client = 0;
    struct packet_spec early = owned_by(harness, 2, &client, PLAIN);
    struct packet_spec reply = packet_spec_answer(harness_pass(harness, WAN, early));
    struct counters share;

    harness_pass(harness, LAN, reply);
    for (unsigned i = 0; i < FLOWS; i++)
        harness_pass(harness, WAN, owned_by(harness, 2, &client, PLAIN));
    engine_counters(engines_at(harness->engines, 2), &share);
    assert_in_range(share.flows_capacity, FLOWS / 4, FLOWS / 3);
    assert_int_equal(harness_counters(harness).flows_active, share.flows_capacity);
    assert_restored(harness_pass(harness, LAN, reply), early);
    for (unsigned i = 0; i < FLOWS / 4; i++)
        harness_pass(harness, WAN, owned_by(harness, 1, &client, PLAIN));
    assert_int_equal(harness_counters(harness).flows_evicted, share.flows_evicted);
    stop(harness);
}

TEST(a_silent_backend_holds_only_so_much_for_a_flow_and_for_a_worker)
{
    enum { FOR_A_FLOW = 128, CROWDED = 3072, FOR_A_WORKER = 6144, CLIENTS = 1600 };
    struct harness *harness = start((struct harness_plan){.workers = 1});
    unsigned held = 0;

    for (unsigned client = 0; client < CLIENTS; client++) {
        struct packet_spec data =
            packet_spec_answer(harness_pass(harness, WAN, syn(client, PROXIED)));

        data.data_size = 1;
        give(harness, 0, data, FOR_A_FLOW + 1);
        harness_settle(harness, 0);
        held += held < CROWDED ? FOR_A_FLOW : held < FOR_A_WORKER ? 2 : 0;
        assert_int_equal(harness->buffers.in_use, held);
    }
    assert_int_equal(drops(harness, DROP_HOLD_FULL), CLIENTS * (FOR_A_FLOW + 1) - FOR_A_WORKER);
    harness_pass(harness, WAN, datagram(IPV4, 0, PLAIN));
    for (unsigned seconds = 0; seconds < 10; seconds++)
        harness_settle(harness, SECOND_MS + 100);
    assert_int_equal(drops(harness, DROP_NO_BACKEND), FOR_A_WORKER);
    stop(harness);
}

TEST(a_datagram_has_at_most_256_fragments)
{
    struct harness *harness = start((struct harness_plan){.workers = 1});

    for (unsigned count = 256; count <= 257; count++) {
        struct packet_spec request = datagram(IPV4, 0, PLAIN);
        struct frames pieces = {0};
        struct frame whole;

        request.data_size = 8 * count - sizeof(struct udp);
        frame_write(&whole, WAN, &request);
        frame_fragment(&whole, sizeof(struct ipv4) + 8, count, &pieces);
        for (unsigned i = 0; i < pieces.count; i++)
            harness_give(harness, 0, &pieces.items[i], 1);
        harness_settle(harness, 1);
        assert_int_equal(harness_counters(harness).consumed, 256);
        assert_int_equal(drops(harness, DROP_FRAGMENT_LIMIT), count == 256 ? 0 : count);
        free(pieces.items);
    }
    stop(harness);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_mbufs_flows_and_cookies_go_on_and_the_rest_is_repeated),
        cmocka_unit_test(a_datagram_may_run_out_of_mbufs_at_any_fragment),
        cmocka_unit_test(engines_that_cannot_get_one_of_their_tables_say_so_and_keep_none),
        cmocka_unit_test(a_stalled_worker_fills_its_rings_and_loses_no_stub_or_port),
        cmocka_unit_test(a_silent_neighbor_is_asked_four_times_and_then_given_up),
        cmocka_unit_test(a_scan_of_an_empty_subnet_leaves_room_for_others),
        cmocka_unit_test(open_flows_follow_a_neighbor_to_its_new_mac),
        cmocka_unit_test(timeouts_and_cookies_hold_as_the_clock_wraps),
        cmocka_unit_test(a_flow_outlives_a_whole_turn_of_the_32_bit_clock),
        cmocka_unit_test(keys_that_collide_under_common_hashes_fill_the_whole_table),
        cmocka_unit_test(keys_that_rss_sends_to_one_worker_fill_only_its_share),
        cmocka_unit_test(a_silent_backend_holds_only_so_much_for_a_flow_and_for_a_worker),
        cmocka_unit_test(a_datagram_has_at_most_256_fragments),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
