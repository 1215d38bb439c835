/* Compares a service's SYN rate, half-open flows and table fill with thresholds. */
#include "syn_flood_detect.h"

#include <inttypes.h>

#include "weir/base/alloc.h"

/*
 * Over the last second rather than the last sample, so that a short burst is not taken for ten
 * times its size. A real flood crosses the threshold within one sample all the same.
 */
static uint64_t syn_rate(struct syn_flood_detector *detector, const struct syn_flood_sample *sample)
{
    unsigned slot = detector->samples % SYN_FLOOD_WINDOW;
    unsigned oldest = detector->samples < SYN_FLOOD_WINDOW ? 0 : slot;
    uint64_t syns = detector->samples ? sample->syns - detector->history[oldest].syns : 0;
    uint64_t span_ms = sample->now_ms - detector->history[oldest].at_ms;

    detector->history[slot].at_ms = sample->now_ms;
    detector->history[slot].syns = sample->syns;
    detector->samples++;
    return span_ms > 1000 ? syns * 1000 / span_ms : syns;
}

/* Rounded up, so that it exceeds a whole percentage exactly when the true share does. */
static uint64_t table_fill(const struct syn_flood_sample *sample)
{
    uint64_t capacity = sample->flow_capacity;

    return capacity ? (sample->open_flows * 100 + capacity - 1) / capacity : 0;
}

bool syn_flood_detect(struct syn_flood_detector *detector,
                      const struct synproxy_thresholds *thresholds,
                      const struct syn_flood_sample *sample, bool was, struct error *cause)
{
    const struct {
        uint64_t value, threshold;
        const char *unit, *setting;
    } measures[] = {
        {syn_rate(detector, sample), thresholds->syn_rate, " SYNs a second", "syn-rate"},
        {sample->half_open, thresholds->half_open, " half-open flows", "half-open"},
        {table_fill(sample), thresholds->table_fill, "% of the flow table in use", "table-fill"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(measures); i++) {
        if (measures[i].value * 2 > measures[i].threshold)
            detector->busy_at_ms = sample->now_ms;
        if (!was && measures[i].value > measures[i].threshold) {
            fail(cause, "%" PRIu64 "%s, over `%s` of %" PRIu64, measures[i].value, measures[i].unit,
                 measures[i].setting, measures[i].threshold);
            return true;
        }
    }
    if (!was || sample->now_ms - detector->busy_at_ms < SYN_FLOOD_CALM_MS)
        return was;
    return fail(cause, "below half of every threshold for %d s", SYN_FLOOD_CALM_MS / 1000);
}
