#include "weir/io/stats.h"

#include "weir/engine/inspect.h"

static void put(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)value));
}

static json_t *packets_json(const struct counters *counters)
{
    json_t *packets = json_object();

    put(packets, "received", counters->received);
    put(packets, "generated", counters->generated);
    put(packets, "sent", counters->sent);
    put(packets, "consumed", counters->consumed);
    put(packets, "dropped", counters_dropped(counters));
    put(packets, "held", counters->held);
    put(packets, "handed_off", counters->handed_off);
    return packets;
}

static uint64_t ports_in_use(const struct engines *engines, const struct snapshot *snapshot)
{
    uint64_t sum = 0;

    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        sum += engines_account(engines, snapshot->pools[i].id).flows;
    return sum;
}

static json_t *flows_json(const struct counters *counters, uint64_t ports)
{
    json_t *flows = json_object();

    put(flows, "active", counters->flows_active);
    put(flows, "closed", counters->flows_closed);
    put(flows, "capacity", counters->flows_capacity);
    put(flows, "created", counters->flows_created);
    put(flows, "expired", counters->flows_expired);
    put(flows, "evicted", counters->flows_evicted);
    put(flows, "memory_bytes", counters->memory_bytes);
    put(flows, "stubs", counters->stubs);
    put(flows, "mappings", counters->mappings);
    put(flows, "ports_in_use", ports);
    put(flows, "persistent_clients", counters->persistent_clients);
    return flows;
}

static json_t *drops_json(const struct counters *counters)
{
    json_t *drops = json_object();

    for (enum drop reason = 0; reason < DROP_COUNT; reason++)
        put(drops, drop_name(reason), counters->drops[reason]);
    return drops;
}

static json_t *worker_json(const struct engine *engine, unsigned cpu)
{
    json_t *worker = json_object();
    struct counters counters;

    engine_counters(engine, &counters);
    put(worker, "cpu", cpu);
    put(worker, "received", counters.received);
    put(worker, "sent", counters.sent);
    put(worker, "dropped", counters_dropped(&counters));
    put(worker, "handed_off", counters.handed_off);
    put(worker, "flows", counters.flows_active);
    return worker;
}

json_t *stats_json(const struct engines *engines, const struct config *config,
                   const struct snapshot *snapshot)
{
    json_t *workers = json_array();
    struct counters sum;

    engines_counters(engines, &sum);
    for (unsigned i = 0; i < engines_count(engines); i++)
        json_array_append_new(workers,
                              worker_json(engines_at(engines, i), config->workers.items[i]));
    return json_pack("{so so so so}", "packets", packets_json(&sum), "flows",
                     flows_json(&sum, ports_in_use(engines, snapshot)), "drops", drops_json(&sum),
                     "workers", workers);
}
