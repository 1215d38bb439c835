/* The table of stubs, and so which worker a tuple's packets are for. */
#include "stub.h"

static uint64_t stub_value(unsigned worker, uint32_t flow)
{
    return (uint64_t)worker << 32 | flow;
}

unsigned stub_worker(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    uint64_t value =
        ctx->counters.stubs ? hash_index_find(&ctx->handoff->stubs, tuple) : HASH_ABSENT;

    return value == HASH_ABSENT ? WORKER_NONE : value >> 32;
}

bool stub_add(struct worker_ctx *ctx, unsigned from, const struct message *request)
{
    bool added =
        hash_index_add(&ctx->handoff->stubs, &request->tuple, stub_value(from, request->flow));

    ctx->counters.stubs = hash_index_count(&ctx->handoff->stubs);
    return added;
}

void stub_unclaim(struct worker_ctx *ctx, unsigned from, const struct message *notice)
{
    if (hash_index_find(&ctx->handoff->stubs, &notice->tuple) != stub_value(from, notice->flow))
        return;
    hash_index_remove(&ctx->handoff->stubs, &notice->tuple);
    ctx->counters.stubs--;
}
