/* A stub reserves a tuple at its owner for a flow that another worker keeps, and names that one. */
#pragma once

#include "message.h"

enum { WORKER_NONE = WORKERS_MAX };

unsigned stub_worker(const struct worker_ctx *ctx, const struct tuple *tuple);
bool stub_add(struct worker_ctx *ctx, unsigned from, const struct message *request);
void stub_unclaim(struct worker_ctx *ctx, unsigned from, const struct message *notice);

/* The worker that must see a packet whose tuple has no flow here. */
static inline unsigned worker_of(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    if (ctx->workers == 1)
        return ctx->worker;

    /* A copy, so that the caller's can stay in registers. */
    struct tuple copy = *tuple;
    unsigned owner = ownership_of(ctx->ownership, &copy);
    unsigned holder = owner == ctx->worker ? stub_worker(ctx, &copy) : WORKER_NONE;

    return holder == WORKER_NONE ? owner : holder;
}
