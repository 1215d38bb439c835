#include "rig.h"

#include <inttypes.h>

#include "weir/config/load.h"
#include "weir/io/stats.h"

/* A seed and a clock of its own, so that every run does the same work. */
enum { SEED = 1, WARM_UP_TURNS = 100 };
/* Records keep 32 bits of the millisecond clock, which wrap 100 s from here. */
#define START_US (((1ULL << 32) - 100000) * 1000)

static struct config *load(struct rig *rig, const char *yaml)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("scenario", yaml, strlen(yaml), &diagnostics);

    if (!config)
        fail(rig->error, "%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    return config;
}

bool rig_plan(struct rig *rig, const char *yaml, enum hugepages hugepages, struct error *error)
{
    rig->error = error;
    rig->plan = (struct platform_plan){
        .config = load(rig, yaml),
        .hugepages = hugepages,
        .held_mbufs = SIDES * BATCH_OUTPUT_MAX,
    };
    return rig->plan.config != NULL;
}

static bool open_stations(struct rig *rig)
{
    const struct engines_setup *setup = &rig->engines.platform.setup;
    struct worker *workers[STATIONS_MAX];

    rig->station_count = setup->workers;
    ownership_init(&rig->ownership, rig->station_count);
    rig->worker_shared.snapshot = rig->engines.snapshot;
    if (!workers_create(workers, rig->engines.engines, &rig->worker_shared))
        return fail(rig->error, "no memory for the workers");
    for (unsigned i = 0; i < rig->station_count; i++)
        if (!station_open(&rig->stations[i], workers[i], setup->worker[i].mbufs, rig->error))
            return false;
    return true;
}

static bool refuse(void *rig, enum side side __rte_unused,
                   const struct bench_packet *packet __rte_unused)
{
    return fail(((struct rig *)rig)->error, "a packet came out before any went in");
}

bool rig_start(struct rig *rig)
{
    cpu_set_t allowed;

    /* The EAL is about to pin this thread. */
    sched_getaffinity(0, sizeof(allowed), &allowed);
    if (!standalone_start(&rig->engines, &rig->plan, false, SEED, rig->error) ||
        !open_stations(rig))
        return false;
    if (rig->station_count == 2 && !station_start_thread(&rig->stations[1], &allowed, rig->error))
        return false;
    rig->now_us = START_US;
    for (unsigned turn = 0; turn < WARM_UP_TURNS; turn++)
        if (!rig_exchange(rig, refuse, rig))
            return false;
    return true;
}

/* The old snapshot and configuration stay until the process ends. */
bool rig_reload(struct rig *rig, const char *yaml)
{
    struct config *config = load(rig, yaml);

    if (!config)
        return false;
    rig->worker_shared.snapshot =
        compile(rig->engines.compiler, config, rig->worker_shared.snapshot, FATE_END, rig->error);
    return rig->worker_shared.snapshot != NULL;
}

static unsigned owner_of(const struct rig *rig, const struct bench_packet *packet)
{
    struct tuple tuple = {bench_addr(packet->family, packet->src.address),
                          bench_addr(packet->family, packet->dst.address), htons(packet->src.port),
                          htons(packet->dst.port), packet->protocol};

    return ownership_of(&rig->ownership, &tuple);
}

void rig_put(struct rig *rig, enum side side, const struct bench_packet *packet, bool misdirect)
{
    unsigned worker =
        rig->station_count == 1 ? 0 : (owner_of(rig, packet) + misdirect) % rig->station_count;
    struct station_port *port = &rig->stations[worker].ports[side];

    port->input[port->input_count++] = *packet;
    rig->misdirected += misdirect;
    rig->packets++;
    rig->bytes += bench_frame_size(packet) + RTE_ETHER_CRC_LEN;
}

static bool pass_on(struct rig *rig, const struct station *station, rig_receiver *receiver,
                    void *context)
{
    if (station->failed)
        return fail(rig->error, "%s", station->error.text);
    for (enum side side = ORIGINAL; side < SIDES; side++)
        for (unsigned i = 0; i < station->ports[side].output_count; i++)
            if (!receiver(context, side, &station->ports[side].output[i]))
                return false;
    return true;
}

bool rig_exchange(struct rig *rig, rig_receiver *receiver, void *context)
{
    for (unsigned i = 0; i < rig->station_count; i++)
        rig->stations[i].worker->now_ms = rig->now_us / 1000;
    for (bool busy = true; busy;) {
        stations_step(rig->stations, rig->station_count);
        busy = false;
        for (unsigned i = 0; i < rig->station_count; i++) {
            if (!pass_on(rig, &rig->stations[i], receiver, context))
                return false;
            busy |= rig->stations[i].busy;
        }
    }
    return true;
}

bool rig_miss(struct rig *rig, unsigned count)
{
    struct counters counters = rig_counters(rig);
    enum drop worst = stats_commonest_drop(&counters);

    return fail(rig->error, "%u packets did not come out; %" PRIu64 " were dropped%s%s", count,
                counters_dropped(&counters), counters.drops[worst] ? ", most as " : "",
                counters.drops[worst] ? drop_name(worst) : "");
}

__rte_noinline void rig_reset_stopwatch(struct rig *rig)
{
    rig->packets = rig->bytes = 0;
    for (unsigned i = 0; i < rig->station_count; i++)
        rig->stations[i].cycles = 0;
}

uint64_t rig_cycles(const struct rig *rig)
{
    uint64_t cycles = 0;

    for (unsigned i = 0; i < rig->station_count; i++)
        cycles += rig->stations[i].cycles;
    return cycles;
}

struct counters rig_counters(const struct rig *rig)
{
    struct counters counters;

    engines_counters(rig->engines.engines, &counters);
    return counters;
}
