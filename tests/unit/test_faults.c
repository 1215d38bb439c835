/* The engine when things around it fail, run out or are chosen to hurt. */
#include <limits.h>

#include <rte_hash_crc.h>

#include "weir/engine/transfer.h"

#include "rig/box.h"
#include "rig/heap.h"
#include "rig/neighbor.h"

enum { FLOWS = 4096, PLAIN = 1, PROXIED = 2, DNAT = 2, STICKY = 2 };

static const char settings[] =
    "memory: {flows: 4096, neighbors: 64}\n"
    "ports:\n"
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/64']}\n"
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"
    "neighbors: {198.51.100.254: '02:00:00:00:00:fe', '2001:db8:1::fe': '02:00:00:00:00:fe'}\n"
    "forwarding: [[wan, lan]]\n"
    "pools: {local: {addresses: [10.0.9.1, 'fd00::9:1']}}\n"
    "x-four: &four {pool: local, backends: [10.0.5.1]}\n"
    "services:\n"
    "  udp: {<<: *four, listen: '192.0.2.1:1', protocol: udp}\n"
    "  udp6: {listen: '[2001:db8::1]:1', protocol: udp, pool: local, backends: ['fd00::5:1']}\n"
    "  dnat: {listen: '192.0.2.1:2', protocol: udp, mode: dnat, backends: [10.0.5.1]}\n"
    "  sticky: {listen: '[2001:db8::1]:2', protocol: udp, pool: local, backends: ['fd00::5:1'],\n"
    "           persistence: 1m}\n"
    "  plain: {<<: *four, listen: '192.0.2.1:1'}\n"
    "  proxied: {<<: *four, listen: '192.0.2.1:2', synproxy: always}\n";

static struct box *start(struct box_plan plan)
{
    plan.settings = settings;
    return box_start(&plan);
}

static void stop(struct box *box)
{
    box_assert_drains(box);
    box_stop(box);
}

static uint64_t drops(const struct box *box, enum drop reason)
{
    return box_counters(box).drops[reason];
}

static struct sketch datagram(enum family family, unsigned client, uint16_t service)
{
    return (struct sketch){
        .tuple = {addr_add(ADDR(family == IPV4 ? "100.64.0.1" : "2001:db8:7::1"), client),
                  addr_of(family == IPV4 ? "192.0.2.1" : "2001:db8::1"), htons(4000),
                  htons(service), IPPROTO_UDP}};
}

static struct sketch syn(unsigned client, uint16_t service)
{
    struct sketch segment = datagram(IPV4, client, service);

    segment.tuple.protocol = IPPROTO_TCP;
    segment.flags = TCP_SYN;
    return segment;
}

static void give(struct box *box, unsigned worker, struct sketch packet, unsigned times)
{
    struct frame frame;

    frame_write(&frame, WAN, &packet);
    while (times--)
        box_give(box, worker, &frame, 1);
}

static void assert_restored(struct sketch reply, struct sketch request)
{
    assert_memory_equal(&reply.tuple, (struct tuple[]){tuple_reversed(&request.tuple)},
                        sizeof(struct tuple));
}

TEST(without_mbufs_flows_and_cookies_go_on_and_the_rest_is_repeated)
{
    struct box *box = start((struct box_plan){.workers = 2});
    struct sketch request = datagram(IPV4, 0, PLAIN), expired = request;

    box->buffers.allowance = 0;
    assert_restored(box_pass(box, LAN, sketch_answer(box_pass(box, WAN, request))), request);
    expired.ttl = 1;
    assert_int_equal(box_send(box, WAN, &expired), 0);
    assert_int_equal(drops(box, DROP_NO_BUFFER), 1);

    struct sketch ack = sketch_answer(box_pass(box, WAN, syn(0, PROXIED)));

    assert_int_equal(box_send(box, WAN, &ack), 0);
    assert_int_equal(drops(box, DROP_NO_BUFFER), 2);
    box_assert_balanced(box);
    box->buffers.allowance = UINT_MAX;
    box_settle(box, SECOND_MS);
    assert_int_equal(box_sent(box, 0).flags, TCP_SYN);
    stop(box);
}

TEST(a_datagram_may_run_out_of_mbufs_at_any_fragment)
{
    struct box *box = start((struct box_plan){.workers = 1});
    struct sketch request = datagram(IPV6, 0, PLAIN);
    struct frames pieces = {0};
    struct frame whole;

    request.data_size = 4000;
    frame_write(&whole, WAN, &request);
    frame_fragment(&whole, 1280, 1, &pieces);
    for (unsigned allowance = 0; allowance <= pieces.count; allowance++) {
        box->sent.count = 0;
        box->buffers.allowance = allowance;
        box_give(box, 0, pieces.items, pieces.count);
        box_settle(box, 1);
        assert_int_equal(box->sent.count, allowance);
        box_assert_balanced(box);
    }
    assert_int_equal(drops(box, DROP_NO_BUFFER), pieces.count);
    free(pieces.items);
    stop(box);
}

TEST(engines_that_cannot_get_one_of_their_tables_say_so_and_keep_none)
{
    struct box *box = start((struct box_plan){.workers = 1});
    struct engines_setup setup = {.workers = 2, .flows = 64, .neighbors = 16, .fragments = 16};
    unsigned blocks = heap.blocks, allowance = 0;
    struct error error;

    for (bool made = false; !made; allowance++) {
        heap.allowance = allowance;

        struct engines *engines = engines_create(&setup, &error);

        made = engines && engines_provide(engines, 2 * NEED_CLUSTER - 1, &error);
        assert_true(made || strstr(error.text, "lower memory.flows"));
        engines_free(engines);
        assert_int_equal(heap.blocks, blocks);
    }
    assert_true(allowance > 20);
    heap.allowance = UINT_MAX;
    stop(box);
}

/* The next request, from `*client` on, that this worker owns. */
static struct sketch owned_by(const struct box *box, unsigned worker, unsigned *client,
                              uint16_t service)
{
    for (;;) {
        struct sketch request = datagram(IPV4, (*client)++, service);

        if (engines_owner(box->engines, &request.tuple) == worker)
            return request;
    }
}

TEST(a_stalled_worker_fills_its_ring_and_loses_no_stub_or_port)
{
    enum { FLOOD = 10000 };
    struct box *box = start((struct box_plan){.workers = 2});
    unsigned client = 0;

    for (unsigned i = 0; i < 100; i++)
        box_pass(box, WAN, owned_by(box, 0, &client, DNAT));
    assert_in_range(box_counters(box).stubs, 1, 100);

    /* Worker 1 takes no turn from here on. */
    give(box, 0, owned_by(box, 1, &client, PLAIN), FLOOD);
    assert_int_equal(box->buffers.in_use, 6143);
    assert_int_equal(drops(box, DROP_HANDOFF_FULL) + box->buffers.in_use, FLOOD);
    box_flush(box, 0);
    box->sent.count = 0;
    give(box, 0, owned_by(box, 0, &client, PLAIN), 1);
    box_work(box, 0);
    assert_int_equal(box->sent.count, 1);
    assert_int_not_equal(box_counters(box).stubs, 0);

    box_settle(box, 1);
    assert_int_equal(box_counters(box).stubs, 0);
    assert_int_equal(box->sent.count, 1 + FLOOD - drops(box, DROP_HANDOFF_FULL));
    stop(box);
}

/* Lets time pass, and counts the questions for this neighbor. */
static unsigned questions_within(struct box *box, unsigned ms, const struct addr *neighbor)
{
    unsigned count = 0;

    for (unsigned passed = 0; passed < ms; passed += 50) {
        struct addr sought, asker;

        box->sent.count = 0;
        box_settle(box, 50);
        for (unsigned i = 0; i < box->sent.count; i++)
            count += neighbor_is_sought(&box->sent.items[i], &sought, &asker) &&
                     addr_equal(&sought, neighbor);
    }
    return count;
}

static void announce(struct box *box, const struct addr *neighbor, uint8_t mac)
{
    struct frame frame;

    box->sent.count = 0;
    neighbor_write(&frame, LAN, false, neighbor, &(struct mac){{2, 0, 0, 0, 0, mac}},
                   ADDR(addr_family(neighbor) == IPV4 ? "10.0.0.1" : "fd00::1"));
    box_give(box, box->workers - 1, &frame, 1);
    box_settle(box, 0);
}

static struct sketch routed_to(const struct addr *neighbor)
{
    struct sketch packet = datagram(addr_family(neighbor), 0, PLAIN);

    packet.tuple.dst = *neighbor;
    return packet;
}

/* The clock starts so that its low 16 and 32 bits wrap between two questions. */
TEST(a_silent_neighbor_is_asked_four_times_and_then_given_up)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct box *box =
            start((struct box_plan){.workers = 1, .online = true, .start_ms = (1ULL << 32) - 600});
        struct addr neighbor = addr_of(family == IPV4 ? "10.0.7.7" : "fd00::7:7");

        give(box, 0, routed_to(&neighbor), 1030);
        assert_int_equal(drops(box, DROP_HOLD_FULL), 1030 - 1024);
        assert_int_equal(questions_within(box, 3000, &neighbor), 4);
        assert_int_equal(box->buffers.in_use, 1024);
        assert_int_equal(questions_within(box, 10000, &neighbor), 0);
        assert_int_equal(drops(box, DROP_NEIGHBOR_UNRESOLVED), 1024);

        give(box, 0, routed_to(&neighbor), 3);
        assert_int_equal(questions_within(box, 50, &neighbor), 1);
        announce(box, &neighbor, 7);
        assert_int_equal(box->sent.count, 3);
        stop(box);
    }
}

TEST(a_scan_of_an_empty_subnet_leaves_room_for_others)
{
    struct box *box = start((struct box_plan){.workers = 1, .online = true});

    box_settle(box, 1);
    announce(box, ADDR("10.0.5.1"), 5);
    for (unsigned host = 0; host < 100; host++)
        give(box, 0, routed_to((struct addr[]){addr_add(ADDR("10.0.7.1"), host)}), 200);
    box_settle(box, 0);
    assert_int_equal(box_counters(box).held, 4096);
    assert_int_not_equal(drops(box, DROP_NEIGHBOR_TABLE_FULL), 0);

    struct sketch ack = sketch_answer(box_pass(box, WAN, syn(0, PROXIED)));

    ack.data_size = 10;
    assert_int_equal(box_send(box, LAN, (struct sketch[]){sketch_answer(box_pass(box, WAN, ack))}),
                     2);
    assert_int_equal(box_sent(box, 1).data_size, 10);
    stop(box);
}

static void assert_all_flows_go_to(struct box *box, enum family family, uint8_t mac)
{
    for (unsigned client = 0; client < 20; client++) {
        box_pass(box, WAN, datagram(family, client, PLAIN));
        assert_int_equal(box->sent.items->bytes[5], mac);
    }
}

TEST(open_flows_follow_a_neighbor_to_its_new_mac)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct box *box = start((struct box_plan){.workers = 3, .online = true});
        struct addr backend = addr_of(family == IPV4 ? "10.0.5.1" : "fd00::5:1");

        box_settle(box, 1);
        announce(box, &backend, 1);
        assert_all_flows_go_to(box, family, 1);
        announce(box, &backend, 2);
        assert_all_flows_go_to(box, family, 2);

        /* One that changes in silence is found by the next refresh. */
        assert_int_equal(questions_within(box, 14900, &backend), 0);
        assert_int_equal(questions_within(box, 200, &backend), 1);
        announce(box, &backend, 3);
        assert_all_flows_go_to(box, family, 3);
        stop(box);
    }
}

TEST(timeouts_and_cookies_hold_as_the_clock_wraps)
{
    for (unsigned bit = 31; bit <= 33; bit++) {
        struct box *box =
            start((struct box_plan){.workers = 2, .start_ms = (1ULL << bit) - 10 * SECOND_MS});
        struct sketch reply = sketch_answer(box_pass(box, WAN, datagram(IPV4, 0, PLAIN)));
        struct sketch in_time = sketch_answer(box_pass(box, WAN, syn(0, PROXIED)));
        struct sketch late = sketch_answer(box_pass(box, WAN, syn(1, PROXIED)));

        box_pass(box, LAN, reply);
        box_settle(box, 63 * SECOND_MS);
        assert_int_equal(
            box_send(box, LAN, (struct sketch[]){sketch_answer(box_pass(box, WAN, in_time))}), 1);
        box_settle(box, 66 * SECOND_MS);
        assert_int_equal(box_send(box, WAN, &late), 0);
        assert_int_equal(drops(box, DROP_BAD_COOKIE), 1);
        box_settle(box, (299 - 63 - 66) * SECOND_MS);
        assert_int_equal(box_counters(box).flows_expired, 0);
        box_settle(box, 2 * SECOND_MS);
        assert_int_equal(box_counters(box).flows_expired, 1);
        stop(box);
    }
}

TEST(a_flow_outlives_a_whole_turn_of_the_32_bit_clock)
{
    struct box *box = start((struct box_plan){.workers = 1});
    struct sketch ack =
        sketch_answer(box_pass(box, LAN, sketch_answer(box_pass(box, WAN, syn(0, PLAIN)))));

    for (unsigned hours = 0; hours < 52 * 24; hours += 2) {
        box_pass(box, WAN, ack);
        box_settle(box, 2 * HOUR_MS);
    }
    assert_int_equal(box_counters(box).flows_active, 1);
    box_settle(box, 5 * MINUTE_MS);
    assert_int_equal(box_counters(box).flows_active, 0);
    stop(box);
}

/* Every request must get a flow that lasts, up to the table's whole size. */
static void assert_table_takes(struct box *box, struct sketch (*request)(unsigned number))
{
    static struct tuple replies[FLOWS];

    for (unsigned i = 0; i < FLOWS; i++)
        replies[i] = sketch_answer(box_pass(box, WAN, request(i))).tuple;
    for (unsigned i = 0; i < FLOWS; i++)
        assert_restored(box_pass(box, LAN, (struct sketch){.tuple = replies[i]}), request(i));
    assert_int_equal(box_counters(box).flows_active, FLOWS);
}

/* Adding a multiple of its polynomial changes no CRC32C, whatever the seed or what lies around. */
static struct sketch with_one_crc(unsigned number)
{
    const uint64_t polynomial = 0x105ec76f1;
    struct sketch request = datagram(IPV6, 0, STICKY);
    uint32_t crc = rte_hash_crc(&request.tuple, sizeof(request.tuple), number);

    for (unsigned bit = 0; number >> bit; bit++)
        request.tuple.src.halves[1] ^= (number >> bit & 1) * htole64(polynomial << bit);
    assert_int_equal(rte_hash_crc(&request.tuple, sizeof(request.tuple), number), crc);
    return request;
}

/* These agree under any hash that first folds its key by exclusive or. */
static struct sketch with_one_parity(unsigned number)
{
    struct sketch request = datagram(IPV6, 0, STICKY);

    request.tuple.src.words[1] ^= number;
    request.tuple.src.words[3] ^= number;
    return request;
}

/* And these under one that loses the top of a word, as a product does. */
static struct sketch with_only_top_bits(unsigned number)
{
    struct sketch request = datagram(IPV6, 0, STICKY);

    request.tuple.src.halves[1] ^= (uint64_t)number << 52;
    return request;
}

TEST(keys_that_collide_under_common_hashes_fill_the_whole_table)
{
    struct sketch (*const kinds[])(unsigned) = {with_one_crc, with_one_parity, with_only_top_bits};

    for (size_t i = 0; i < RTE_DIM(kinds); i++) {
        struct box *box = start((struct box_plan){.workers = 1, .secret = i});

        assert_table_takes(box, kinds[i]);
        assert_int_equal(box_counters(box).persistent_clients, FLOWS);
        stop(box);
    }
}

TEST(keys_that_rss_sends_to_one_worker_fill_only_its_share)
{
    struct box *box = start((struct box_plan){.workers = 4});
    unsigned client = 0;
    struct sketch early = owned_by(box, 2, &client, PLAIN);
    struct sketch reply = sketch_answer(box_pass(box, WAN, early));
    struct counters share;

    box_pass(box, LAN, reply);
    for (unsigned i = 0; i < FLOWS; i++)
        box_pass(box, WAN, owned_by(box, 2, &client, PLAIN));
    engine_counters(engines_at(box->engines, 2), &share);
    assert_in_range(share.flows_capacity, FLOWS / 4, FLOWS / 3);
    assert_int_equal(box_counters(box).flows_active, share.flows_capacity);
    assert_restored(box_pass(box, LAN, reply), early);
    for (unsigned i = 0; i < FLOWS / 4; i++)
        box_pass(box, WAN, owned_by(box, 1, &client, PLAIN));
    assert_int_equal(box_counters(box).flows_evicted, share.flows_evicted);
    stop(box);
}

TEST(a_silent_backend_holds_only_so_much_for_a_flow_and_for_a_worker)
{
    enum { FOR_A_FLOW = 128, CROWDED = 3072, FOR_A_WORKER = 6144, CLIENTS = 1600 };
    struct box *box = start((struct box_plan){.workers = 1});
    unsigned held = 0;

    for (unsigned client = 0; client < CLIENTS; client++) {
        struct sketch data = sketch_answer(box_pass(box, WAN, syn(client, PROXIED)));

        data.data_size = 1;
        give(box, 0, data, FOR_A_FLOW + 1);
        box_settle(box, 0);
        held += held < CROWDED ? FOR_A_FLOW : held < FOR_A_WORKER ? 2 : 0;
        assert_int_equal(box->buffers.in_use, held);
    }
    assert_int_equal(drops(box, DROP_HOLD_FULL), CLIENTS * (FOR_A_FLOW + 1) - FOR_A_WORKER);
    box_pass(box, WAN, datagram(IPV4, 0, PLAIN));
    for (unsigned seconds = 0; seconds < 10; seconds++)
        box_settle(box, SECOND_MS + 100);
    assert_int_equal(drops(box, DROP_NO_BACKEND), FOR_A_WORKER);
    stop(box);
}

TEST(a_datagram_has_at_most_256_fragments)
{
    struct box *box = start((struct box_plan){.workers = 1});

    for (unsigned count = 256; count <= 257; count++) {
        struct sketch request = datagram(IPV4, 0, PLAIN);
        struct frames pieces = {0};
        struct frame whole;

        request.data_size = 8 * count - sizeof(struct udp);
        frame_write(&whole, WAN, &request);
        frame_fragment(&whole, sizeof(struct ipv4) + 8, count, &pieces);
        for (unsigned i = 0; i < pieces.count; i++)
            box_give(box, 0, &pieces.items[i], 1);
        box_settle(box, 1);
        assert_int_equal(box_counters(box).consumed, 256);
        assert_int_equal(drops(box, DROP_FRAGMENT_LIMIT), count == 256 ? 0 : count);
        free(pieces.items);
    }
    stop(box);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_mbufs_flows_and_cookies_go_on_and_the_rest_is_repeated),
        cmocka_unit_test(a_datagram_may_run_out_of_mbufs_at_any_fragment),
        cmocka_unit_test(engines_that_cannot_get_one_of_their_tables_say_so_and_keep_none),
        cmocka_unit_test(a_stalled_worker_fills_its_ring_and_loses_no_stub_or_port),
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
