/*
 * A stub reserves a tuple at its owner for a flow that another worker keeps, and names that one.
 * Stubs are in the flow index, so that a packet's one lookup finds either.
 */
#pragma once

#include "message.h"

enum { WORKER_NONE = WORKERS_MAX };

struct stub {
    alignas(64) struct tuple tuple;
    uint32_t flow; /* at the worker; in a free stub, the next free one */
    uint8_t worker;
};

size_t stubs_bytes(uint32_t capacity);
bool stubs_create(struct stubs *stubs, uint32_t capacity, int socket);

/* For a value of the flow index that has INDEX_STUB. */
static inline struct stub *stub_at(const struct worker_ctx *ctx, uint32_t value)
{
    return &ctx->handoff->stubs.entries[value - INDEX_STUB];
}

unsigned stub_worker(const struct worker_ctx *ctx, const struct tuple *tuple);
bool stub_add(struct worker_ctx *ctx, unsigned from, const struct message *request);
void stub_unclaim(struct worker_ctx *ctx, unsigned from, const struct message *notice);

/* The worker that must see a packet whose tuple has no flow here. */
static inline unsigned worker_of(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    if (ctx->workers == 1)
        return ctx->worker;

    unsigned owner = ownership_of(ctx->ownership, tuple);
    unsigned holder = owner == ctx->worker ? stub_worker(ctx, tuple) : WORKER_NONE;

    return holder == WORKER_NONE ? owner : holder;
}
