#include "syn_flood_detect.h"

#include <inttypes.h>

#include "weir/base/alloc.h"

/*
 * Over the last second rather than the last sample, so that a short burst is not taken for ten
 * times its size. A real flood crosses the threshold within one sample all the same.
 */
static uint64_t syn_rate(struct attack_watch *watch, const struct attack_sample *sample)
{
    unsigned slot = watch->samples % ATTACK_WINDOW;
    unsigned oldest = watch->samples < ATTACK_WINDOW ? 0 : slot;
    uint64_t syns = watch->samples ? sample->syns - watch->history[oldest].syns : 0;
    uint64_t span_ms = sample->now_ms - watch->history[oldest].at_ms;

    watch->history[slot].at_ms = sample->now_ms;
    watch->history[slot].syns = sample->syns;
    watch->samples++;
    return span_ms > 1000 ? syns * 1000 / span_ms : syns;
}

/* Rounded up, so that it exceeds a whole percentage exactly when the true share does. */
static uint64_t table_fill(const struct attack_sample *sample)
{
    uint64_t capacity = sample->flow_capacity;

    return capacity ? (sample->open_flows * 100 + capacity - 1) / capacity : 0;
}

bool attack_judge(struct attack_watch *watch, const struct synproxy_thresholds *thresholds,
                  const struct attack_sample *sample, bool was, struct error *cause)
{
    const struct {
        uint64_t value, threshold;
        const char *unit, *setting;
    } measures[] = {
        {syn_rate(watch, sample), thresholds->syn_rate, " SYNs a second", "syn-rate"},
        {sample->half_open, thresholds->half_open, " half-open flows", "half-open"},
        {table_fill(sample), thresholds->table_fill, "% of the flow table in use", "table-fill"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(measures); i++) {
        if (measures[i].value * 2 > measures[i].threshold)
            watch->busy_at_ms = sample->now_ms;
        if (!was && measures[i].value > measures[i].threshold) {
            fail(cause, "%" PRIu64 "%s, over `%s` of %" PRIu64, measures[i].value, measures[i].unit,
                 measures[i].setting, measures[i].threshold);
            return true;
        }
    }
    if (!was || sample->now_ms - watch->busy_at_ms < ATTACK_CALM_MS)
        return was;
    return fail(cause, "below half of every threshold for %d s", ATTACK_CALM_MS / 1000);
}
