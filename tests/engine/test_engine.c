/* What a replay cannot show of the engine: chained mbufs, flushes, and that no mbuf is lost. */
#include "rig/harness.h"

enum { WORKERS = 3, MACS = 2 * sizeof(struct mac) };

static const char settings[] =
    PORTS "memory: {flows: 1024, fragments: 64}\n"
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
          "pools: {public: {addresses: [198.51.100.16]}}\n"
          "snat: {office: {from: [10.0.0.0/16], out: wan, pool: public}}\n";

static struct frame datagram(const char *src, uint16_t port, unsigned size, uint8_t ttl)
{
    struct frame frame;

    frame_write(&frame, LAN,
                &(struct packet_spec){
                    {addr_of(src), addr_of("203.0.113.5"), htons(port), htons(7000), IPPROTO_UDP},
                    .ttl = ttl,
                    .data_size = size});
    return frame;
}

static struct frame request(uint16_t port, unsigned size)
{
    return datagram("10.0.0.5", port, size, 64);
}

/* One of the two fragments of a datagram. */
static struct frame half(uint16_t port, unsigned which)
{
    struct frame frame = request(port, 1400);
    struct frames pieces = {0};

    frame_fragment(&frame, 1000, port, &pieces);
    frame = pieces.items[which];
    free(pieces.items);
    return frame;
}

static void give(struct harness *harness, unsigned worker, struct frame frame, unsigned cut)
{
    frame.cut = cut;
    harness_give(harness, worker % WORKERS, &frame, 1);
}

static void assert_translated(const struct frame *frame, unsigned size)
{
    struct frame expected = datagram("198.51.100.16", 4000, size, 63);

    assert_int_equal(frame->size, expected.size);
    assert_memory_equal(frame->bytes + MACS, expected.bytes + MACS, expected.size - MACS);
}

static void a_chain_is_translated_wherever_it_is_cut(void **state)
{
    static const unsigned cuts[] = {1, 7, 13, 14, 15, 33, 34, 41, 42, 43, 128, 1001};
    struct harness *harness = *state;

    for (unsigned i = 0; i < RTE_DIM(cuts); i++) {
        give(harness, i, request(4000, 993), cuts[i]);
        harness_settle(harness, 1);
        assert_int_equal(harness->sent.count, i + 1);
        assert_translated(&harness->sent.items[i], 993);
    }
    assert_int_equal(harness_counters(harness).received, RTE_DIM(cuts));
}

static void a_trailer_in_a_later_segment_is_cut_off(void **state)
{
    struct harness *harness = *state;
    struct frame frame = request(4000, 1);

    memset(frame.bytes + frame.size, 0xee, 100);
    frame.size += 100;
    give(harness, 0, frame, frame.size - 100);
    harness_settle(harness, 1);
    assert_int_equal(harness->sent.count, 1);
    assert_translated(harness->sent.items, 1);
}

static void a_chain_over_the_mtu_counts_as_one_drop(void **state)
{
    struct harness *harness = *state;

    give(harness, 0, request(4000, 4000), 500);
    harness_settle(harness, 1);
    assert_int_equal(harness_counters(harness).drops[DROP_OVER_MTU], 1);
    harness_assert_balanced(harness);
}

static void chained_fragments_are_reassembled(void **state)
{
    struct harness *harness = *state;
    struct frame whole = {0};
    struct packet_spec spec;

    give(harness, 1, half(4000, 1), 99);
    give(harness, 2, half(4000, 0), 31);
    harness_settle(harness, 1);
    assert_int_equal(harness->sent.count, 2);
    for (unsigned i = 0; i < 2; i++) {
        assert_int_equal(harness->sent.items[i].size, half(4000, i).size);
        assert_int_equal(frame_join(&whole, &harness->sent.items[i]), i == 1);
    }
    assert_true(frame_read(&whole, &spec) && spec.sound);
    assert_true(addr_equal(&spec.tuple.src, ADDR("198.51.100.16")));
    assert_int_equal(spec.data_size, 1400);
}

static void open_flows(struct harness *harness, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        give(harness, i, request(4000 + i, 0), 0);
}

static void a_flush_gives_back_every_port(void **state)
{
    struct harness *harness = *state;
    uint32_t pool = harness->snapshot->pools[0].id;

    open_flows(harness, 100);
    harness_settle(harness, 1);
    assert_int_equal(engines_account(harness->engines, pool).flows, 100);
    assert_int_not_equal(harness_counters(harness).stubs, 0);
    for (unsigned worker = 0; worker < WORKERS; worker++)
        harness_flush(harness, worker);
    harness_settle(harness, 1);
    assert_int_equal(engines_account(harness->engines, pool).flows, 0);
    assert_int_equal(harness_counters(harness).stubs + harness_counters(harness).mappings, 0);
}

static void give_first_halves(struct harness *harness, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        give(harness, i, half(5000 + i, 0), 300);
}

static void what_is_dropped_goes_back_to_the_pool(void **state)
{
    struct harness *harness = *state;

    harness->link_down = true;
    open_flows(harness, 10);
    give_first_halves(harness, 100);
    harness_settle(harness, 1);
    assert_int_equal(harness->buffers.in_use, 64);
    harness_settle(harness, MINUTE_MS);
    assert_int_equal(harness->buffers.in_use, 0);
    assert_int_equal(harness_counters(harness).drops[DROP_TX_FULL], 10);
    assert_int_equal(harness_counters(harness).drops[DROP_FRAGMENT_LIMIT], 36);
    assert_int_equal(harness_counters(harness).drops[DROP_FRAGMENT_TIMEOUT], 64);
}

/* In rings, for reassembly and for their flows. The teardown counts them. */
static void what_still_waits_is_freed_with_the_engines(void **state)
{
    struct harness *harness = *state;

    give_first_halves(harness, 30);
    open_flows(harness, 30);
    assert_int_equal(harness->buffers.in_use, 60);
    assert_int_not_equal(harness_counters(harness).held, 0);
    assert_int_not_equal(harness_counters(harness).handed_off, 0);
}

static int start(void **state)
{
    *state = harness_start(&(struct harness_plan){settings, .workers = WORKERS});
    return 0;
}

static int stop(void **state)
{
    harness_stop(*state);
    return 0;
}

#define ENGINE_TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(a_chain_is_translated_wherever_it_is_cut),
        ENGINE_TEST(a_trailer_in_a_later_segment_is_cut_off),
        ENGINE_TEST(a_chain_over_the_mtu_counts_as_one_drop),
        ENGINE_TEST(chained_fragments_are_reassembled),
        ENGINE_TEST(a_flush_gives_back_every_port),
        ENGINE_TEST(what_is_dropped_goes_back_to_the_pool),
        ENGINE_TEST(what_still_waits_is_freed_with_the_engines),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
