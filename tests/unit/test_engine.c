/* What a replay cannot show of the engine: chained mbufs, flushes, and that no mbuf is lost. */
#include "weir/engine/inspect.h"
#include "weir/io/standalone.h"
#include "weir/net/build.h"
#include "weir/net/fragment.h"

#include "compiling.h"

enum { WORKERS = 3, SENT_MAX = 128, FRAME_MAX = 1514, MINUTE_MS = 60000 };

static const char settings[] =
    PORTS "workers: [0, 0, 0]\n"
          "memory: {flows: 1024, fragments: 64}\n"
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
          "pools: {public: {addresses: [198.51.100.16]}}\n"
          "snat: {office: {from: [10.0.0.0/16], out: wan, pool: public}}\n";

struct frame {
    uint8_t bytes[FRAME_MAX];
    unsigned size;
};

/* The EAL starts once in a process, so the tests share it. Each has a crew of its own. */
struct bench {
    struct config *config;
    struct standalone engines;
    struct rte_mempool *mbufs;
    uint64_t now_ms;
    struct frame sent[SENT_MAX];
    unsigned sent_count;
    bool link_down;
};

static struct engine *engine_of(const struct bench *bench, unsigned worker)
{
    return crew_engine(bench->engines.crew, worker % WORKERS);
}

static struct counters counters_of(const struct bench *bench)
{
    struct counters sum;

    crew_counters(bench->engines.crew, &sum);
    return sum;
}

static struct frame copy_of(const struct rte_mbuf *mbuf)
{
    struct frame frame = {.size = mbuf->pkt_len};

    assert_null(mbuf->next);
    assert_int_equal(mbuf->data_len, mbuf->pkt_len);
    assert_in_range(frame.size, 0, FRAME_MAX);
    memcpy(frame.bytes, rte_pktmbuf_mtod(mbuf, const void *), frame.size);
    return frame;
}

static void drain(struct bench *bench, struct engine *engine, unsigned device)
{
    struct rte_mbuf **frames;
    unsigned waiting = engine_output(engine, device, &frames);
    unsigned count = bench->link_down ? 0 : waiting;

    assert_in_range(bench->sent_count + count, 0, SENT_MAX);
    for (unsigned i = 0; i < count; i++)
        bench->sent[bench->sent_count++] = copy_of(frames[i]);
    rte_pktmbuf_free_bulk(frames, count);
    engine_sent(engine, device, count);
}

static void settle(struct bench *bench, uint64_t pause_ms)
{
    bench->now_ms += pause_ms;
    for (unsigned worker = 0; worker < WORKERS; worker++)
        engine_begin(engine_of(bench, worker), bench->engines.snapshot, bench->now_ms);
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned worker = 0; worker < WORKERS; worker++)
            busy |= engine_work(engine_of(bench, worker));
    }
    for (unsigned worker = 0; worker < WORKERS; worker++) {
        drain(bench, engine_of(bench, worker), LAN);
        drain(bench, engine_of(bench, worker), WAN);
    }
}

static struct rte_mbuf *allocate(const struct bench *bench)
{
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(bench->mbufs);

    assert_non_null(mbuf);
    return mbuf;
}

static struct packet datagram(const struct bench *bench, const char *src, uint16_t port,
                              unsigned size, uint8_t ttl)
{
    struct tuple tuple = {addr_of(src), addr_of("203.0.113.5"), htons(port), htons(7000),
                          IPPROTO_UDP};
    struct packet packet;

    packet_build(&packet, allocate(bench), &tuple, size, ttl);
    for (unsigned i = 0; i < size; i++)
        packet.payload[i] = i % 251;
    *(struct udp *)packet.payload = (struct udp){tuple.src_port, tuple.dst_port, htons(size), 0};
    memset(packet_ethernet(&packet), 2, 2 * sizeof(struct mac));
    packet_seal(&packet);
    return packet;
}

static struct frame take(struct rte_mbuf *mbuf)
{
    struct frame frame = copy_of(mbuf);

    rte_pktmbuf_free(mbuf);
    return frame;
}

static struct frame request(const struct bench *bench, uint16_t port, unsigned size)
{
    return take(datagram(bench, "10.0.0.5", port, size, 64).mbuf);
}

/* The two fragments of a datagram of 1400 bytes. */
static void halves(const struct bench *bench, uint16_t port, struct frame pieces[2])
{
    struct packet packet = datagram(bench, "10.0.0.5", port, 1400, 64);
    struct fragmenter fragmenter = {.packet = &packet, .mtu = 1000};

    packet_ipv4(&packet)->id = htons(port);
    for (unsigned i = 0; i < 2; i++) {
        struct rte_mbuf *mbuf = allocate(bench);

        fragmenter_next(&fragmenter, mbuf);
        memset(rte_pktmbuf_mtod(mbuf, void *), 2, 2 * sizeof(struct mac));
        pieces[i] = take(mbuf);
    }
    rte_pktmbuf_free(packet.mbuf);
}

static struct rte_mbuf *chain_of(const struct bench *bench, const struct frame *frame,
                                 unsigned segment_size)
{
    struct rte_mbuf *head = NULL;

    for (unsigned at = 0; at < frame->size; at += segment_size) {
        struct rte_mbuf *mbuf = allocate(bench);
        unsigned size = RTE_MIN(segment_size, frame->size - at);

        memcpy(rte_pktmbuf_append(mbuf, size), frame->bytes + at, size);
        if (head)
            assert_int_equal(rte_pktmbuf_chain(head, mbuf), 0);
        else
            head = mbuf;
    }
    return head;
}

static void give(const struct bench *bench, unsigned worker, const struct frame *frame,
                 unsigned segment_size)
{
    struct rte_mbuf *chain = chain_of(bench, frame, segment_size);

    engine_receive(engine_of(bench, worker), LAN, &chain, 1);
}

static void assert_translated(const struct bench *bench, const struct frame *frame, uint16_t port,
                              unsigned size)
{
    struct frame expected = take(datagram(bench, "198.51.100.16", port, size, 63).mbuf);
    size_t macs = 2 * sizeof(struct mac);

    assert_int_equal(frame->size, expected.size);
    assert_memory_equal(frame->bytes + macs, expected.bytes + macs, expected.size - macs);
}

static void a_chain_is_translated_wherever_it_is_cut(void **state)
{
    static const unsigned sizes[] = {1, 7, 13, 14, 15, 33, 34, 41, 42, 43, 128, 1001};
    struct bench *bench = *state;
    struct frame frame = request(bench, 4000, 1001);

    for (unsigned i = 0; i < RTE_DIM(sizes); i++) {
        give(bench, i, &frame, sizes[i]);
        settle(bench, 1);
        assert_int_equal(bench->sent_count, i + 1);
        assert_translated(bench, &bench->sent[i], 4000, 1001);
    }
    assert_int_equal(counters_of(bench).received, RTE_DIM(sizes));
}

static void a_trailer_in_a_later_segment_is_cut_off(void **state)
{
    struct bench *bench = *state;
    struct frame frame = request(bench, 4000, 9);
    unsigned size = frame.size;

    memset(frame.bytes + size, 0xee, 100);
    frame.size += 100;
    give(bench, 0, &frame, size);
    settle(bench, 1);
    assert_int_equal(bench->sent_count, 1);
    assert_translated(bench, &bench->sent[0], 4000, 9);
}

static void a_chain_over_the_mtu_counts_as_one_drop(void **state)
{
    struct bench *bench = *state;
    struct frame frame = request(bench, 4000, 1480);
    struct rte_mbuf *chain = chain_of(bench, &frame, 500);

    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(rte_pktmbuf_chain(chain, chain_of(bench, &frame, FRAME_MAX)), 0);
    engine_receive(engine_of(bench, 0), LAN, &chain, 1);
    settle(bench, 1);
    assert_int_equal(counters_of(bench).drops[DROP_OVER_MTU], 1);
}

static void chained_fragments_are_reassembled(void **state)
{
    enum { DATA_AT = sizeof(struct ethernet) + sizeof(struct ipv4) };
    struct bench *bench = *state;
    struct frame pieces[2], expected = take(datagram(bench, "198.51.100.16", 4000, 1400, 63).mbuf);
    const uint8_t *next = expected.bytes + DATA_AT;

    halves(bench, 4000, pieces);
    give(bench, 1, &pieces[1], 99);
    give(bench, 2, &pieces[0], 31);
    settle(bench, 1);
    assert_int_equal(bench->sent_count, 2);
    for (unsigned i = 0; i < 2; i++) {
        assert_int_equal(bench->sent[i].size, pieces[i].size);
        assert_memory_equal(bench->sent[i].bytes + DATA_AT, next, pieces[i].size - DATA_AT);
        next += pieces[i].size - DATA_AT;
    }
}

static void open_flows(struct bench *bench, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct frame frame = request(bench, 4000 + i, 8);

        give(bench, i, &frame, FRAME_MAX);
    }
}

static void a_flush_gives_back_every_port(void **state)
{
    struct bench *bench = *state;
    uint32_t pool = bench->engines.snapshot->pools[0].id;

    open_flows(bench, 100);
    settle(bench, 1);
    assert_int_equal(crew_account(bench->engines.crew, pool).flows, 100);
    assert_int_not_equal(counters_of(bench).stubs, 0);
    for (unsigned worker = 0; worker < WORKERS; worker++)
        for (struct flow_page page = {.flush = true}; !page.done;)
            engine_list_flows(engine_of(bench, worker), &page);
    settle(bench, 1);
    assert_int_equal(crew_account(bench->engines.crew, pool).flows, 0);
    assert_int_equal(counters_of(bench).stubs + counters_of(bench).mappings, 0);
}

static void give_first_halves(struct bench *bench, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct frame pieces[2];

        halves(bench, 5000 + i, pieces);
        give(bench, i, &pieces[0], 300);
    }
}

static void what_is_dropped_goes_back_to_the_pool(void **state)
{
    struct bench *bench = *state;

    bench->link_down = true;
    open_flows(bench, 10);
    give_first_halves(bench, 100);
    settle(bench, 1);
    assert_int_equal(rte_mempool_in_use_count(bench->mbufs), 64);
    settle(bench, MINUTE_MS);
    assert_int_equal(rte_mempool_in_use_count(bench->mbufs), 0);
    assert_int_equal(counters_of(bench).drops[DROP_TX_FULL], 10);
    assert_int_equal(counters_of(bench).drops[DROP_FRAGMENT_LIMIT], 36);
    assert_int_equal(counters_of(bench).drops[DROP_FRAGMENT_TIMEOUT], 64);
}

/* In rings, for reassembly and for their flows. The teardown counts them. */
static void what_still_waits_is_freed_with_the_engines(void **state)
{
    struct bench *bench = *state;

    give_first_halves(bench, 30);
    open_flows(bench, 30);
    assert_int_equal(rte_mempool_in_use_count(bench->mbufs), 60);
    assert_int_not_equal(counters_of(bench).held, 0);
    assert_int_not_equal(counters_of(bench).handed_off, 0);
}

static int start_crew(void **state)
{
    struct bench *bench = *state;
    struct standalone *engines = &bench->engines;
    struct error error;

    if (!engines->crew)
        engines->crew = crew_create(&engines->platform.setup, &error);
    if (!engines->crew || !crew_provide(engines->crew, engines->snapshot->needs, &error))
        fail_msg("%s", error.text);
    bench->sent_count = 0;
    bench->link_down = false;
    settle(bench, MINUTE_MS);
    return 0;
}

static int every_mbuf_is_back(void **state)
{
    struct bench *bench = *state;

    crew_free(bench->engines.crew);
    bench->engines.crew = NULL;
    for (unsigned worker = 0; worker < WORKERS; worker++)
        assert_int_equal(
            rte_mempool_in_use_count(bench->engines.platform.setup.worker[worker].mbufs), 0);
    return 0;
}

static int start_platform(void **state)
{
    struct bench *bench = *state = xcalloc(1, sizeof(*bench));
    struct error error;

    bench->config = config_of(settings);
    if (!standalone_start(
            &bench->engines,
            &(struct platform_plan){.config = bench->config, .hugepages = HUGEPAGES_OFF}, true, 1,
            &error))
        fail_msg("%s", error.text);
    bench->mbufs = bench->engines.platform.setup.worker[0].mbufs;
    return 0;
}

static int stop_platform(void **state)
{
    struct bench *bench = *state;

    standalone_stop(&bench->engines);
    config_free(bench->config);
    free(bench);
    return 0;
}

#define ENGINE_TEST(name) cmocka_unit_test_setup_teardown(name, start_crew, every_mbuf_is_back)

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

    return cmocka_run_group_tests(tests, start_platform, stop_platform);
}
