#include "stub.h"

#include "engine/conntrack/flow_life.h"
#include "engine/nat/lease.h"
#include "engine/sync/sync.h"

static uint64_t stub_value(unsigned worker, uint32_t flow)
{
    return (uint64_t)worker << 32 | flow;
}

unsigned stub_worker(const struct engine *engine, const struct tuple *tuple)
{
    uint64_t value = engine->counters.stubs ? index_find(&engine->stubs, tuple) : INDEX_ABSENT;

    return value == INDEX_ABSENT ? WORKER_NONE : value >> 32;
}

enum drop stub_claim(struct engine *engine, unsigned from, struct message *request)
{
    struct match match = flow_table_find(&engine->flows, &request->tuple);
    unsigned holder = stub_worker(engine, &request->tuple);

    /* A closed flow's reply tuple goes only if it must, since the asker cannot rebase on it. */
    if (match.flow && !(match.side == ORIGINAL && flow_is_over(match.flow)) &&
        !lease_gives_way(engine, match.flow, request))
        return DROP_TUPLE_IN_USE;
    /* The asker's own stub is stale: its removal is waiting for room in the ring. */
    if (holder != WORKER_NONE && holder != from) {
        request->holder = holder + 1;
        return DROP_TUPLE_IN_USE;
    }
    if (request->dry_run)
        return DROP_NONE;
    if (match.flow)
        flow_evict(engine, match.flow);
    if (!index_add(&engine->stubs, &request->tuple, stub_value(from, request->flow)))
        return DROP_FLOW_TABLE_FULL;
    engine->counters.stubs += holder == WORKER_NONE;
    if (engine->session_sync)
        peer_lookup_satisfy(engine, &request->tuple);
    return DROP_NONE;
}

enum drop stub_evict(struct engine *engine, const struct message *request)
{
    struct flow *holder = flow_table_find(&engine->flows, &request->tuple).flow;

    if (holder && !lease_gives_way(engine, holder, request))
        return DROP_TUPLE_IN_USE;
    if (holder && !request->dry_run)
        flow_evict(engine, holder);
    return DROP_NONE;
}

void stub_unclaim(struct engine *engine, unsigned from, const struct message *notice)
{
    if (index_find(&engine->stubs, &notice->tuple) != stub_value(from, notice->flow))
        return;
    index_remove(&engine->stubs, &notice->tuple);
    engine->counters.stubs--;
}
