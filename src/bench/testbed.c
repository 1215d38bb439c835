/* Starts the workers, gives each packet to one, and collects what comes out. */
#include "testbed.h"

#include <inttypes.h>

#include "weir/io/packet_filter.h"
#include "weir/io/stats.h"

/* A seed and a clock of its own, so that every run does the same work. */
enum { SEED = 1, WARM_UP_TURNS = 100 };
/* Records keep 32 bits of the millisecond clock, which wrap 100 s from here. */
#define START_US (((1ULL << 32) - 100000) * 1000)

static bool open_workers(struct testbed *testbed)
{
    const struct engines_setup *setup = &testbed->standalone.platform.setup;
    struct worker *created[TESTBED_WORKERS_MAX];

    testbed->worker_count = setup->workers;
    ownership_init(&testbed->ownership, testbed->worker_count);
    testbed->shared.snapshot = testbed->standalone.snapshot;
    if (!workers_create(created, testbed->standalone.engines, &testbed->shared))
        return fail(testbed->error, "no memory for the workers");
    for (unsigned i = 0; i < testbed->worker_count; i++)
        if (!timed_worker_open(&testbed->workers[i], created[i], setup->worker[i].mbufs,
                               testbed->error))
            return false;
    return true;
}

static bool refuse(void *testbed, enum side side __rte_unused,
                   const struct bench_packet *packet __rte_unused)
{
    return fail(((struct testbed *)testbed)->error, "a packet came out before any went in");
}

bool testbed_start(struct testbed *testbed)
{
    cpu_set_t allowed;

    /* The EAL is about to pin this thread. */
    sched_getaffinity(0, sizeof(allowed), &allowed);
    if (!standalone_start(&testbed->standalone, &testbed->plan, false, SEED, testbed->error) ||
        !open_workers(testbed))
        return false;
    if (testbed->worker_count == 2 &&
        !timed_worker_start_thread(&testbed->workers[1], &allowed, testbed->error))
        return false;
    testbed->now_us = START_US;
    for (unsigned turn = 0; turn < WARM_UP_TURNS; turn++)
        if (!testbed_exchange(testbed, refuse, testbed))
            return false;
    return true;
}

static void observe(void *filter, const struct observation *seen)
{
    packet_filter_matches(filter, rte_pktmbuf_mtod(seen->frame, const uint8_t *),
                          seen->frame->data_len);
}

static uint64_t select_frames(void *filter, enum packet_event event __rte_unused,
                              struct rte_mbuf *const *frames, unsigned count)
{
    return packet_filter_select(filter, frames, count);
}

bool testbed_trace(struct testbed *testbed)
{
    struct packet_filter *filter = packet_filter_start("host 192.0.2.99");

    while (filter && !packet_filter_is_settled(filter))
        sched_yield();
    if (!filter || packet_filter_error(filter))
        return fail(testbed->error, "cannot compile the trace's filter");
    for (unsigned i = 0; i < testbed->worker_count; i++)
        engine_observe(testbed->workers[i].worker->engine, observe, select_frames, filter);
    return true;
}

unsigned testbed_owner(const struct testbed *testbed, const struct bench_packet *packet)
{
    struct tuple tuple = {bench_addr(packet->family, packet->src.address),
                          bench_addr(packet->family, packet->dst.address), htons(packet->src.port),
                          htons(packet->dst.port), packet->protocol};

    return ownership_of(&testbed->ownership, &tuple);
}

void testbed_put(struct testbed *testbed, enum side side, const struct bench_packet *packet,
                 bool misdirect)
{
    unsigned worker = testbed->worker_count == 1
                          ? 0
                          : (testbed_owner(testbed, packet) + misdirect) % testbed->worker_count;
    struct ring_port *port = &testbed->workers[worker].ports[side];

    port->input[port->input_count++] = *packet;
    testbed->misdirected += misdirect;
    testbed->packets++;
    testbed->bytes += bench_frame_size(packet) + RTE_ETHER_CRC_LEN;
}

static bool pass_on(struct testbed *testbed, const struct timed_worker *timed,
                    testbed_receiver *receiver, void *context)
{
    if (timed->failed)
        return fail(testbed->error, "%s", timed->error.text);
    for (enum side side = ORIGINAL; side < SIDES; side++)
        for (unsigned i = 0; i < timed->ports[side].output_count; i++)
            if (!receiver(context, side, &timed->ports[side].output[i]))
                return false;
    return true;
}

bool testbed_exchange(struct testbed *testbed, testbed_receiver *receiver, void *context)
{
    for (unsigned i = 0; i < testbed->worker_count; i++)
        testbed->workers[i].worker->now_ms = testbed->now_us / 1000;
    for (bool busy = true; busy;) {
        timed_workers_step(testbed->workers, testbed->worker_count);
        busy = false;
        for (unsigned i = 0; i < testbed->worker_count; i++) {
            if (!pass_on(testbed, &testbed->workers[i], receiver, context))
                return false;
            busy |= testbed->workers[i].busy;
        }
    }
    return true;
}

bool testbed_miss(struct testbed *testbed, unsigned count)
{
    struct counters counters = testbed_counters(testbed);
    enum drop worst = stats_commonest_drop(&counters);

    return fail(testbed->error, "%u packets did not come out; %" PRIu64 " were dropped%s%s", count,
                counters_dropped(&counters), counters.drops[worst] ? ", most as " : "",
                counters.drops[worst] ? drop_name(worst) : "");
}

__rte_noinline void testbed_reset_stopwatch(struct testbed *testbed)
{
    testbed->packets = testbed->bytes = 0;
    for (unsigned i = 0; i < testbed->worker_count; i++)
        testbed->workers[i].cycles = 0;
}

uint64_t testbed_cycles(const struct testbed *testbed)
{
    uint64_t cycles = 0;

    for (unsigned i = 0; i < testbed->worker_count; i++)
        cycles += testbed->workers[i].cycles;
    return cycles;
}

struct counters testbed_counters(const struct testbed *testbed)
{
    struct counters counters;

    engines_counters(testbed->standalone.engines, &counters);
    return counters;
}
