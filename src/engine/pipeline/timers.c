/* What a turn does for flows that no packet visits: timers, and revalidation after a change. */
#include "engine/forward/forward.h"
#include "engine/forward/unanswered.h"
#include "engine/nat/nat_ref.h"
#include "engine/setup/backend_retry.h"
#include "engine/sync/sync.h"
#include "pipeline.h"

/* A turn's timers and its review each get so many looks at flows. An ending counts as several. */
enum { LOOKS_A_TURN = 96, LOOKS_AN_ENDING = 4 };

static void on_timer(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow_is_watched(ctx, flow) && unanswered_on_timer(ctx, flow))
        return;
    if (syn_awaits_retry(ctx, flow)) {
        backend_on_timer(ctx, flow);
    } else if (client_address_awaits_retry(flow)) {
        client_address_send(ctx, flow);
    } else if (flow_is_synced(ctx, flow) ? sync_renew(ctx, flow)
                                         : flow_remaining_ms(ctx, flow) > 0) {
        if (flow_has_nat_ref(flow))
            nat_ref_update(ctx, flow);
        flow_reschedule(ctx, flow);
    } else {
        ctx->counters.flows_expired++;
        if (ctx_target(ctx, flow->id)->reset_on_timeout && sync_judges_idleness(ctx, flow))
            flow_abort(ctx, flow);
        else
            flow_end(ctx, flow);
    }
}

static unsigned looks_spent_on(const struct flow *flow)
{
    return flow->flags & FLOW_LIVE ? 1 : LOOKS_AN_ENDING;
}

/* For a slot's records from `first` on, so that their cache misses overlap. Returns how many. */
static unsigned prefetch_due(struct worker_ctx *ctx, uint32_t first)
{
    const struct flow_table *table = &ctx->flows;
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
            struct tuple tuple = ctx_tuple(ctx, due[i], side);

            flow_table_prefetch(table, &tuple);
        }
    }
    return count;
}

/* So that expiry keeps up with a saturated worker, flows that have just opened pay for endings. */
static unsigned looks_for_timers(struct worker_ctx *ctx)
{
    uint64_t opened = ctx->counters.flows_created - engine_of(ctx)->created_before;

    engine_of(ctx)->created_before = ctx->counters.flows_created;
    return RTE_MIN(LOOKS_A_TURN + opened * LOOKS_AN_ENDING, (uint64_t)BURST_MAX * LOOKS_AN_ENDING);
}

static bool expire_some(struct worker_ctx *ctx)
{
    unsigned allowed = looks_for_timers(ctx), spent = 0;

    /* Each wheel comes first in its turn, so that a flood of one kind starves no other. */
    for (unsigned i = 0; i < FLOW_WHEELS; i++) {
        struct wheel *wheel = &ctx->flows.wheels[(ctx->now_ms + i) % FLOW_WHEELS];
        uint32_t number;

        for (unsigned prefetched = 0;
             spent < allowed && (number = wheel_due(wheel, ctx->now_ms)) != WHEEL_NONE;
             prefetched--) {
            if (prefetched == 0)
                prefetched = prefetch_due(ctx, number);
            on_timer(ctx, &ctx->flows.records[number]);
            spent += looks_spent_on(&ctx->flows.records[number]);
        }
    }
    return spent > 0;
}

static void review(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow_is_synced(ctx, flow) && !sync_review(ctx, flow))
        return;
    unanswered_review(ctx, flow);

    if (flow_revalidate(ctx, flow) && !flow_awaits_retry(ctx, flow))
        flow_reschedule(ctx, flow);
}

static bool review_some(struct worker_ctx *ctx)
{
    unsigned spent = 0;

    if (unlikely(ctx->review->has_older_flows) && !ctx->review->left &&
        ctx->now_ms >= ctx->review->again_ms)
        flows_review(ctx);
    /* A new review goes on from where the last one was, so that frequent changes starve no flow. */
    for (; ctx->review->left && spent < LOOKS_A_TURN; ctx->review->left--) {
        if (ctx->review->at >= ctx->review->extent)
            ctx->review->at = 0;

        struct flow *flow = &ctx->flows.records[ctx->review->at++];
        bool running = flow_is_running(flow);

        if (running)
            review(ctx, flow);
        else
            flow->recheck = true;
        spent += running ? looks_spent_on(flow) : 1;
    }
    if (spent)
        review_note_progress(ctx);
    return spent > 0;
}

bool flows_work(struct worker_ctx *ctx)
{
    struct reroute *reroute = &engine_of(ctx)->reroute;
    bool worked = review_some(ctx) || reroute->left;

    if (unlikely(reroute->left))
        reroute_some(ctx, reroute);
    worked |= expire_some(ctx);
    flow_events_read(ctx);
    flows_reclaim(ctx);
    return worked;
}

uint64_t flows_next_ms(const struct worker_ctx *ctx)
{
    uint64_t next = is_reviewing(ctx) ? ctx->now_ms : UINT64_MAX;

    for (unsigned i = 0; i < FLOW_WHEELS; i++)
        next = RTE_MIN(next, wheel_next_ms(&ctx->flows.wheels[i]));
    return next;
}
