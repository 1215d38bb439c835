/* Rates for `top`. They are ranked here, so that thousands of idle backends cost no JSON. */
#include <float.h>
#include <stdlib.h>

#include "weir/base/clock.h"

#include "control/events/event_hub.h"
#include "control/health/history.h"
#include "flows/flows.h"

enum { FIRST_MS = 250, PAUSE_MS = 50, RANKED_MAX = 100 };

struct usage {
    uint64_t packets, bytes[SIDES], created;
};

struct reading {
    uint64_t at_ms;
    struct counters counters;
    struct device_status devices[DEVICES_MAX];
    struct worker_status workers[WORKERS_MAX];
    struct counters of_worker[WORKERS_MAX];
    struct usage of_id[IDS_MAX];
};

struct top_stream {
    uint64_t due_ms, frames;
    struct reading readings[2]; /* they take turns */
};

/* Two readings, and what they were taken of. */
struct span {
    const struct running *running;
    const struct reading *then, *now;
};

struct rank {
    uint32_t id;
    double weight;
};

static double rate_of(const struct span *span, uint64_t then, uint64_t now)
{
    return per_second(then, now, span->now->at_ms - span->then->at_ms);
}

#define RATE(span, member) rate_of(span, (span)->then->member, (span)->now->member)

static struct usage read_usage(const struct running *running, uint32_t id)
{
    const struct target *target = &running->snapshot->targets[id];
    struct account account = engines_account(running->engines, id);
    struct traffic_sum traffic = {0};

    if (target->service && !target->backend)
        traffic = registry_traffic(running->registry, running->engines, target->service);
    else
        traffic_add(&traffic, &account);
    return (struct usage){traffic.packets[ORIGINAL] + traffic.packets[REPLY],
                          {traffic.bytes[ORIGINAL], traffic.bytes[REPLY]},
                          account.created};
}

static void take_reading(const struct running *running, struct reading *reading)
{
    const struct snapshot *snapshot = running->snapshot;

    reading->at_ms = clock_ms();
    engines_counters(running->engines, &reading->counters);
    for (unsigned i = 0; i < snapshot->device_count; i++)
        dataplane_device_status(running->dataplane, i, &reading->devices[i]);
    for (unsigned i = 0; i < engines_count(running->engines); i++) {
        dataplane_worker_status(running->dataplane, i, &reading->workers[i]);
        engine_counters(engines_at(running->engines, i), &reading->of_worker[i]);
    }
    for (uint32_t id = 0; id < snapshot->target_count; id++)
        if (snapshot->targets[id].service || snapshot->targets[id].rule)
            reading->of_id[id] = read_usage(running, id);
}

static json_t *percent_json(uint64_t part, uint64_t whole)
{
    return json_real(whole ? 100.0 * (double)part / (double)whole : 0);
}

static json_t *port_row(const struct span *span, uint32_t i)
{
    const struct snapshot *snapshot = span->running->snapshot;

    return OBJECT_OF({
        {"name", json_text(snapshot->ports[snapshot->devices[i].port].name)},
        {"link", json_text(span->now->devices[i].link_up ? "up" : "down")},
        {"rx_packets", json_real(RATE(span, devices[i].rx_packets))},
        {"rx_bits", json_real(8 * RATE(span, devices[i].rx_bytes))},
        {"tx_packets", json_real(RATE(span, devices[i].tx_packets))},
        {"tx_bits", json_real(8 * RATE(span, devices[i].tx_bytes))},
        {"missed",
         json_real(RATE(span, devices[i].rx_missed) + RATE(span, devices[i].rx_no_buffer))},
    });
}

static json_t *worker_row(const struct span *span, uint32_t i)
{
    const struct worker_status *then = &span->then->workers[i], *now = &span->now->workers[i];
    const struct counters *counters = &span->now->of_worker[i];

    return OBJECT_OF({
        {"worker", json_count(i)},
        {"cpu", json_count(now->cpu)},
        {"busy_percent", percent_json(now->busy_cycles - then->busy_cycles,
                                      now->total_cycles - then->total_cycles)},
        {"received", json_real(RATE(span, of_worker[i].received))},
        {"handed_off", json_real(RATE(span, of_worker[i].handed_off))},
        {"flows", json_count(counters->flows_active)},
        {"fill_percent", percent_json(counters->flows_active, counters->flows_capacity)},
    });
}

static json_t *usage_row(const struct span *span, uint32_t id)
{
    json_t *row = OBJECT_OF({
        {"open",
         json_count(registry_account(span->running->registry, span->running->engines, id).open)},
        {"created", json_real(RATE(span, of_id[id].created))},
        {"packets", json_real(RATE(span, of_id[id].packets))},
        {"bits_in", json_real(8 * RATE(span, of_id[id].bytes[ORIGINAL]))},
        {"bits_out", json_real(8 * RATE(span, of_id[id].bytes[REPLY]))},
    });

    json_add_owner(row, span->running->registry, id);
    return row;
}

static json_t *backend_row(const struct span *span, uint32_t id)
{
    json_t *row = usage_row(span, id);

    json_add_backend_state(row, span->running, id);
    json_object_set_new(row, "drain", json_boolean(running_is_draining(span->running, id)));
    return row;
}

static bool is_dead_backend(const struct running *running, uint32_t id)
{
    return running->snapshot->targets[id].backend && !backend_report(running, id).works;
}

static uint32_t count_dead_backends(const struct running *running)
{
    uint32_t count = 0;

    for (uint32_t id = 0; id < running->snapshot->target_count; id++)
        count += is_dead_backend(running, id);
    return count;
}

static json_t *pool_row(const struct span *span, uint32_t i)
{
    const struct pool *pool = &span->running->snapshot->pools[i];
    uint64_t used = engines_account(span->running->engines, pool->id).flows;

    return OBJECT_OF({
        {"name", json_text(pool->name)},
        {"ports_in_use", json_count(used)},
        {"size", json_count(pool->size)},
        {"fill_percent", percent_json(used, pool->size)},
    });
}

static json_t *drop_row(const struct span *span, uint32_t reason)
{
    return OBJECT_OF({
        {"reason", json_text(drop_name((enum drop)reason))},
        {"rate", json_real(RATE(span, counters.drops[reason]))},
        {"count", json_count(span->now->counters.drops[reason])},
    });
}

/* Each gives a row's place in its section, highest first, or a negative number for no row. */

static double in_order(const struct span *span, uint32_t i)
{
    (void)span, (void)i;
    return 0;
}

static double service_weight(const struct span *span, uint32_t id)
{
    const struct target *target = &span->running->snapshot->targets[id];

    return target->rule || (target->service && !target->backend) ? RATE(span, of_id[id].packets)
                                                                 : -1;
}

static double backend_weight(const struct span *span, uint32_t id)
{
    if (is_dead_backend(span->running, id))
        return DBL_MAX;
    return span->running->snapshot->targets[id].backend ? RATE(span, of_id[id].packets) : -1;
}

static double pool_weight(const struct span *span, uint32_t i)
{
    const struct pool *pool = &span->running->snapshot->pools[i];

    return engines_account(span->running->engines, pool->id).flows / ((double)pool->size + 1);
}

/* What is dropping now comes before what has dropped most. */
static double drop_weight(const struct span *span, uint32_t reason)
{
    double count = (double)span->now->counters.drops[reason];

    return count > 0 ? RATE(span, counters.drops[reason]) - 0.001 / count + 0.001 : -1;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;

    return a->weight > b->weight ? -1 : a->weight < b->weight ? 1 : (int)a->id - (int)b->id;
}

static json_t *section(const struct span *span, uint32_t candidates,
                       double (*weigh)(const struct span *span, uint32_t index),
                       json_t *(*row)(const struct span *span, uint32_t index))
{
    struct rank *ranks = xcalloc(candidates + 1, sizeof(*ranks));
    json_t *rows = json_array();
    size_t count = 0;

    for (uint32_t i = 0; i < candidates; i++) {
        ranks[count] = (struct rank){i, weigh(span, i)};
        count += ranks[count].weight >= 0;
    }
    qsort(ranks, count, sizeof(*ranks), heaviest_first);
    for (size_t i = 0; i < count && i < RANKED_MAX; i++)
        json_array_append_new(rows, row(span, ranks[i].id));
    free(ranks);
    return json_pack("{so so}", "rows", rows, "total", json_count(count));
}

static json_t *frame_json(const struct span *span)
{
    const struct snapshot *snapshot = span->running->snapshot;
    const struct counters *now = &span->now->counters;

    return OBJECT_OF({
        {"time", json_text(time_text(clock_ns(CLOCK_REALTIME)).text)},
        {"received", json_real(RATE(span, counters.received))},
        {"sent", json_real(RATE(span, counters.sent))},
        {"dropped",
         json_real(rate_of(span, counters_dropped(&span->then->counters), counters_dropped(now)))},
        {"created", json_real(RATE(span, counters.flows_created))},
        {"evicted", json_real(RATE(span, counters.flows_evicted))},
        {"flows", json_count(now->flows_active)},
        {"capacity", json_count(now->flows_capacity)},
        {"fill_percent", percent_json(now->flows_active, now->flows_capacity)},
        {"backends_down", json_count(count_dead_backends(span->running))},
        {"ports", section(span, snapshot->device_count, in_order, port_row)},
        {"workers", section(span, engines_count(span->running->engines), in_order, worker_row)},
        {"services", section(span, snapshot->target_count, service_weight, usage_row)},
        {"backends", section(span, snapshot->target_count, backend_weight, backend_row)},
        {"pools", section(span, snapshot->pool_count, pool_weight, pool_row)},
        {"drops", section(span, DROP_COUNT, drop_weight, drop_row)},
    });
}

void handle_top(struct running *running, struct call *call)
{
    uint64_t interval_s = call_number(call, "interval", 1);
    struct top_stream *top = call->state;

    if (!call_may_stream(call) ||
        (!interval_s && !call_reject(call, "`interval` must be at least 1 second")))
        return;
    call->pause_ms = PAUSE_MS;
    if (!top) {
        top = call->state = xcalloc(1, sizeof(*top));
        take_reading(running, &top->readings[0]);
        top->due_ms = clock_ms() + FIRST_MS;
    } else if (clock_ms() >= top->due_ms && !call->congested) {
        const struct reading *then = &top->readings[top->frames % 2];
        struct reading *now = &top->readings[++top->frames % 2];

        take_reading(running, now);
        top->due_ms = now->at_ms + 1000 * interval_s;

        char *frame = json_into_text(frame_json(&(struct span){running, then, now}));

        call_notify(call, frame);
        free(frame);
    }
    if (top->frames == (uint64_t)call_number(call, "count", INT64_MAX))
        call->result = json_object();
}
