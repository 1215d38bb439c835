/* Work that falls on every flow at once, and that a worker must spread over many short turns. */
#include "load.h"

/* Each flow gets one packet, in random order. It is not among the turns that are logged. */
static bool visit_all(struct traffic *traffic, uint64_t over_us)
{
    struct timed_worker *timed = &traffic->testbed.workers[0];
    struct turn_log *log = timed->log;

    timed->log = NULL;
    do {
        unsigned count = BATCH;
        struct conversation *conversations = traffic_next(traffic, traffic->count, &count);

        progress_show("using flows", traffic->cursor, traffic->count);
        for (unsigned i = 0; i < count; i++)
            traffic_send(traffic, &conversations[i], (struct step){ORIGINAL, TH_ACK, 0});
        traffic->testbed.now_us += over_us * count / traffic->count;
        if (!traffic_exchange(traffic, traffic_receive))
            return false;
    } while (traffic->cursor < traffic->count);
    timed->log = log;
    return true;
}

/* Flows that were last used at different times leave in another order than they lie in memory. */
static bool open_and_age(struct traffic *traffic)
{
    return conversations_open_all(traffic) && visit_all(traffic, TIMEOUT_US / 2);
}

/* First every timer comes up early, and is set again. Then the clock jumps past them all. */
static bool expire_all(struct traffic *traffic)
{
    traffic_abandon(traffic);
    return traffic_wait(traffic, TIMEOUT_US / 2 + US_PER_S) && traffic_wait(traffic, TIMEOUT_US);
}

/* The old snapshot and configuration stay until the process ends. */
static bool reload(struct traffic *traffic, unsigned rule_count)
{
    struct testbed *testbed = &traffic->testbed;

    traffic->layout.revision++;
    traffic->layout.rule_count = rule_count;

    struct config *config = layout_config(&traffic->layout, testbed->error);

    if (!config)
        return false;
    testbed->shared.snapshot = compile(testbed->standalone.compiler, config,
                                       testbed->shared.snapshot, TEARDOWN_NOW, testbed->error);
    return testbed->shared.snapshot && traffic_wait(traffic, 0);
}

/* The flows must outlive new timeouts and routes, and end with their service. */
static bool reload_twice(struct traffic *traffic)
{
    if (!reload(traffic, traffic->layout.rule_count) || !visit_all(traffic, 0) ||
        !conversations_fill_table(traffic))
        return false;
    traffic_abandon(traffic);
    return reload(traffic, 0);
}

static void list_page(struct engine *engine, void *page)
{
    engine_list_flows(engine, page);
}

static struct bench_packet packet_of(const struct tuple *tuple)
{
    return (struct bench_packet){.src = {ntohl(tuple->src.words[3]), ntohs(tuple->src_port)},
                                 .dst = {ntohl(tuple->dst.words[3]), ntohs(tuple->dst_port)}};
}

/* Asks for page after page as the control core does, and takes what they list from `expected`. */
static bool walk(struct traffic *traffic, struct flow_page *page, struct digest expected)
{
    struct worker *worker = traffic->testbed.workers[0].worker;
    const struct worker_call call = {list_page, page};

    for (page->cursor = 0, page->done = false; !page->done;) {
        worker->call = &call;

        bool quiet = traffic_wait(traffic, 0);

        worker->call = NULL;
        if (!quiet)
            return false;
        for (unsigned i = 0; i < page->count; i++) {
            for (enum side side = ORIGINAL; side < SIDES; side++) {
                struct bench_packet listed = packet_of(&page->flows[i].tuples[side]);

                digest_add(&expected, side, &listed, -1);
            }
        }
    }
    return (expected.count == 0 && expected.sum == 0) ||
           fail(traffic->testbed.error, "a listing did not show each flow once, with its tuples");
}

static struct digest digest_of_tuples(const struct traffic *traffic)
{
    struct digest digest = {0};
    struct bench_packet packet;

    for (uint32_t i = 0; i < traffic->count; i++) {
        for (enum side side = ORIGINAL; side < SIDES; side++) {
            conversation_packet(traffic->rule, &traffic->conversations[i], side, side, 0, &packet);
            packet.seq = 0;
            digest_add(&digest, side, &packet, 1);
        }
    }
    return digest;
}

static bool comes_from(const void *prefix, const struct flow_view *flow)
{
    return prefix_contains(prefix, &flow->tuples[ORIGINAL].src);
}

/* A search that finds nothing looks at the most flows for one page. */
static bool list_search_and_flush(struct traffic *traffic)
{
    struct prefix nobody = {bench_addr(IPV4, FORGERS), IPV4_MAPPED_BITS + 32 - FORGER_BITS};
    struct digest all = digest_of_tuples(traffic);
    struct flow_page page = {0};

    if (!walk(traffic, &page, all))
        return false;
    page = (struct flow_page){.matches = comes_from, .context = &nobody};
    if (!walk(traffic, &page, (struct digest){0}))
        return false;
    page = (struct flow_page){.flush = true};
    traffic_abandon(traffic);
    return walk(traffic, &page, all);
}

const struct load expiry_load = {
    .prepare = open_and_age,
    .disturb = expire_all,
    .conclude = traffic_left_nothing,
};

const struct load reload_load = {
    .prepare = open_and_age,
    .disturb = reload_twice,
    .conclude = traffic_left_nothing,
};

const struct load listing_load = {
    .prepare = open_and_age,
    .disturb = list_search_and_flush,
    .conclude = traffic_left_nothing,
};
