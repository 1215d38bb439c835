/* Answers flow set-up requests, at the worker that owns the client, address or tuple. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "engine/nat/mapping.h"
#include "engine/nat/nat_ref.h"
#include "engine/nat/pairing.h"
#include "engine/nat/quota.h"
#include "steps.h"

static enum drop serve_claim(struct worker_ctx *ctx, unsigned from, struct message *request)
{
    struct match match = flow_table_find(&ctx->flows, &request->tuple);
    unsigned holder = stub_worker(ctx, &request->tuple);
    /* A closed flow's reply tuple goes only if it must, since the asker cannot offset its numbers
     * past it. */
    bool taken = match.flow && !(match.side == ORIGINAL && flow_is_over(match.flow)) &&
                 !nat_ref_gives_way(ctx, match.flow, request);

    /* The asker's own stub is stale: its removal is waiting for room in the ring. */
    if (!taken && holder != WORKER_NONE && holder != from)
        request->holder = holder + 1;
    /* A flow that may ask the stub's holder to make way does that first. */
    if (taken || (request->holder && !request->last_resort))
        source_suggest(ctx, from, request);
    if (taken || request->holder)
        return DROP_TUPLE_IN_USE;
    if (match.flow && !ctx->dry_run)
        flow_evict(ctx, match.flow);
    return ctx->dry_run || stub_add(ctx, from, request) ? DROP_NONE : DROP_FLOW_TABLE_FULL;
}

static enum drop serve_eviction(struct worker_ctx *ctx, const struct message *request)
{
    struct flow *holder = flow_table_find(&ctx->flows, &request->tuple).flow;

    if (holder && !nat_ref_gives_way(ctx, holder, request))
        return DROP_TUPLE_IN_USE;
    if (holder && !ctx->dry_run)
        flow_evict(ctx, holder);
    return DROP_NONE;
}

static enum drop serve(struct worker_ctx *ctx, unsigned from, struct message *request)
{
    switch (request->kind) {
    case MESSAGE_RATE:
        return client_rate_serve(ctx, request);
    case MESSAGE_PERSIST:
        return persistence_serve(ctx, request);
    case MESSAGE_PAIR:
        return pairing_serve(ctx, from, request);
    case MESSAGE_QUOTA:
        return quota_serve(ctx, request);
    case MESSAGE_MAP_OUT:
        return mapping_serve_out(ctx, request);
    case MESSAGE_MAP_IN:
        return mapping_serve_in(ctx, request);
    case MESSAGE_EVICT:
        return serve_eviction(ctx, request);
    default:
        return serve_claim(ctx, from, request);
    }
}

void flow_setup_serve(struct worker_ctx *ctx, unsigned from, struct message *request)
{
    request->verdict = (int8_t)serve(ctx, from, request);
    request->answered = true;
}
