/* Records the periods in which weir stalled or lost many packets. */
#include "overload.h"

#include <sys/param.h>

#include "weir/base/alloc.h"
#include "weir/engine/inspect.h"

enum {
    LATE_SAMPLE_MS = 300,
    COUNT_EVERY_MS = 500,
    /* One packet in this many. With less, `fall` checks in a row are hardly ever lost. */
    LOSS_SHARE = 16,
    SPOILING_SHARE = 4,
};

/* Drops that may hit a check, whichever port the load comes from. */
static const enum drop shortages[] = {DROP_HOST_FULL, DROP_HANDOFF_FULL, DROP_NO_BUFFER,
                                      DROP_TX_FULL, DROP_NEIGHBOR_TABLE_FULL};

static void extend(struct period *period, uint64_t from_ms, uint64_t until_ms)
{
    if (period->until_ms < from_ms)
        period->from_ms = from_ms;
    period->until_ms = until_ms;
}

static void count_loss(struct loss *loss, uint64_t passed, uint64_t lost, struct period span)
{
    if (span.from_ms && lost > loss->lost &&
        (lost - loss->lost) * LOSS_SHARE >= passed - loss->passed)
        extend(&loss->period, span.from_ms, span.until_ms);
    loss->passed = passed;
    loss->lost = lost;
}

static void count_losses(struct overload *overload, struct dataplane *dataplane, unsigned devices,
                         struct period span)
{
    struct counters counters;
    uint64_t dropped = 0;

    engines_counters(dataplane_engines(dataplane), &counters);
    for (size_t i = 0; i < ARRAY_SIZE(shortages); i++)
        dropped += counters.drops[shortages[i]];
    count_loss(&overload->engines, counters.received, dropped, span);
    for (unsigned device = 0; device < devices; device++) {
        struct device_status status;

        dataplane_device_status(dataplane, device, &status);
        count_loss(&overload->devices[device], status.rx_packets,
                   status.rx_missed + status.rx_no_buffer, span);
    }
}

void overload_sample(struct overload *overload, struct dataplane *dataplane, unsigned devices,
                     uint64_t now_ms)
{
    uint64_t host_turns = dataplane_host_turns(dataplane);
    bool stalled = now_ms - overload->sampled_ms >= LATE_SAMPLE_MS ||
                   (host_turns && host_turns == overload->host_turns);

    overload->host_turns = host_turns;
    for (unsigned i = 0; i < engines_count(dataplane_engines(dataplane)); i++) {
        uint64_t turns = dataplane_worker_progress(dataplane, i).cycles;

        stalled |= turns == overload->turns[i];
        overload->turns[i] = turns;
    }
    if (stalled && overload->sampled_ms)
        extend(&overload->stall, overload->sampled_ms, now_ms);
    overload->sampled_ms = now_ms;
    if (now_ms < overload->counted_ms + COUNT_EVERY_MS)
        return;
    count_losses(overload, dataplane, devices, (struct period){overload->counted_ms, now_ms});
    overload->counted_ms = now_ms;
}

static bool covers_much(struct period period, uint64_t since_ms, uint64_t now_ms)
{
    uint64_t from_ms = MAX(period.from_ms, since_ms);

    return period.until_ms > from_ms &&
           (period.until_ms - from_ms) * SPOILING_SHARE >= now_ms - since_ms;
}

bool overload_spoiled(const struct overload *overload, unsigned device, uint64_t since_ms,
                      uint64_t now_ms)
{
    return covers_much(overload->stall, since_ms, now_ms) ||
           covers_much(overload->engines.period, since_ms, now_ms) ||
           covers_much(overload->devices[device].period, since_ms, now_ms);
}
