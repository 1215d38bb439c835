#include "timers.h"

#include "engine/conntrack/flow_life.h"
#include "engine/forward/unanswered.h"
#include "engine/nat/lease.h"
#include "engine/setup/revalidate.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/synproxy.h"
#include "engine/tcp/client_address.h"

/* A turn's timers and its review each get so many looks at flows. An ending counts as several. */
enum { LOOKS_A_TURN = 96, LOOKS_AN_ENDING = 4 };
enum { REREVIEW_MS = 60000 };

static void on_timer(struct engine *engine, struct flow *flow)
{
    if (flow_is_watched(engine, flow) && unanswered_on_timer(engine, flow))
        return;
    if (flow->state == STATE_TCP_CONNECTING) {
        synproxy_retry(engine, flow);
    } else if (client_address_awaits_retry(flow)) {
        client_address_send(engine, flow);
    } else if (flow_is_shared(engine, flow) ? sync_renew(engine, flow)
                                            : flow_remaining_ms(engine, flow) > 0) {
        if (flow_has_nat_lease(flow))
            lease_update(engine, flow);
        flow_reschedule(engine, flow);
    } else {
        engine->counters.flows_expired++;
        if (engine_target(engine, flow->id)->reset_on_timeout && sync_judges_idleness(engine, flow))
            flow_abort(engine, flow);
        else
            flow_end(engine, flow);
    }
}

static unsigned looks_spent_on(const struct flow *flow)
{
    return flow->flags & FLOW_LIVE ? 1 : LOOKS_AN_ENDING;
}

/* For a slot's records from `first` on, so that their cache misses overlap. Returns how many. */
static unsigned prefetch_due(struct engine *engine, uint32_t first)
{
    const struct flow_table *table = &engine->flows;
    const struct flow *due[LOOKS_A_TURN / LOOKS_AN_ENDING];
    unsigned count = 0;

    for (uint32_t at = first; at < table->size && count < RTE_DIM(due);
         at = table->links[at].next) {
        due[count++] = &table->records[at];
        __builtin_prefetch(&table->records[at], 1);
        __builtin_prefetch((const char *)&table->records[at] + RTE_CACHE_LINE_MIN_SIZE, 1);
    }
    for (unsigned i = 0; i < count; i++) {
        for (enum side side = ORIGINAL; side < SIDES; side++) {
            struct tuple tuple = engine_tuple(engine, due[i], side);

            flow_table_prefetch(table, &tuple);
        }
    }
    return count;
}

/* So that expiry keeps up with a saturated worker, flows that have just opened pay for endings. */
static unsigned looks_for_timers(struct engine *engine)
{
    uint64_t opened = engine->counters.flows_created - engine->created_before;

    engine->created_before = engine->counters.flows_created;
    return RTE_MIN(LOOKS_A_TURN + opened * LOOKS_AN_ENDING, (uint64_t)BURST_MAX * LOOKS_AN_ENDING);
}

static bool expire_some(struct engine *engine)
{
    unsigned allowed = looks_for_timers(engine), spent = 0;

    /* Each wheel comes first in its turn, so that a flood of one kind starves no other. */
    for (unsigned i = 0; i < FLOW_WHEELS; i++) {
        struct wheel *wheel = &engine->flows.wheels[(engine->now_ms + i) % FLOW_WHEELS];
        uint32_t number;

        for (unsigned prefetched = 0;
             spent < allowed && (number = wheel_due(wheel, engine->now_ms)) != WHEEL_NONE;
             prefetched--) {
            if (prefetched == 0)
                prefetched = prefetch_due(engine, number);
            on_timer(engine, &engine->flows.records[number]);
            spent += looks_spent_on(&engine->flows.records[number]);
        }
    }
    return spent > 0;
}

static void review(struct engine *engine, struct flow *flow)
{
    if (flow_is_shared(engine, flow) && sync_holders(engine, flow) & engine->session_sync->lost)
        sync_lose_holder(engine, flow);
    unanswered_review(engine, flow);

    if (flow_revalidate(engine, flow) && !flow_awaits_retry(flow))
        flow_reschedule(engine, flow);
}

static void note_progress(struct engine *engine)
{
    __atomic_store_n(&engine->reviewed_serial,
                     engine->sweep_left ? 0 : engine->snapshot->routing_serial, __ATOMIC_RELEASE);
}

void flows_review(struct engine *engine)
{
    engine->sweep_left = engine->flows.extent;
    engine->sweep_extent = engine->flows.extent;
    note_progress(engine);
    __atomic_store_n(&engine->has_older_flows, false, __ATOMIC_RELEASE);
    engine->rereview_ms = engine->now_ms + REREVIEW_MS;
}

static bool review_some(struct engine *engine)
{
    unsigned spent = 0;

    if (unlikely(engine->has_older_flows) && !engine->sweep_left &&
        engine->now_ms >= engine->rereview_ms)
        flows_review(engine);
    /* A new review goes on from where the last one was, so that frequent changes starve no flow. */
    for (; engine->sweep_left && spent < LOOKS_A_TURN; engine->sweep_left--) {
        if (engine->sweep_at >= engine->sweep_extent)
            engine->sweep_at = 0;

        struct flow *flow = &engine->flows.records[engine->sweep_at++];
        bool running = flow_is_running(flow);

        if (running)
            review(engine, flow);
        else
            flow->recheck = true;
        spent += running ? looks_spent_on(flow) : 1;
    }
    if (spent)
        note_progress(engine);
    return spent > 0;
}

bool flows_work(struct engine *engine)
{
    bool worked = review_some(engine);

    worked |= expire_some(engine);
    flows_settle(engine);
    return worked;
}

uint64_t flows_next_ms(const struct engine *engine)
{
    uint64_t next = engine->sweep_left ? engine->now_ms : UINT64_MAX;

    for (unsigned i = 0; i < FLOW_WHEELS; i++)
        next = RTE_MIN(next, wheel_next_ms(&engine->flows.wheels[i]));
    return next;
}
