/*
 * A stub reserves a tuple at its owner for a flow that another worker keeps, and names that one.
 * Stubs are in the flow index, so that a packet's one lookup finds either.
 *
 * Their worker forwards plain replies itself, by the other's record (pipeline/fast_stub.c). So a
 * record is not used again while a stub may name it.
 */
#pragma once

#include "message.h"

enum { WORKER_NONE = WORKERS_MAX };

struct stub {
    alignas(64) struct tuple tuple;
    uint32_t flow; /* at the worker; in a free stub, the next free one */
    uint8_t worker;
    uint32_t last_handed_off; /* that packet's place */
    /* This worker's next hop for replies, good while the record has `their_hop`. Zero if none. */
    uint32_t hop, their_hop;
};

size_t stubs_bytes(uint32_t capacity);
bool stubs_create(struct stubs *stubs, uint32_t capacity, int socket);

/* For a value of the flow index that has INDEX_STUB. */
static inline struct stub *stub_at(const struct worker_ctx *ctx, uint32_t value)
{
    return &ctx->handoff->stubs.entries[value - INDEX_STUB];
}

static inline struct flow *stub_flow(const struct worker_ctx *ctx, const struct stub *stub)
{
    return &ctx->handoff->peers[stub->worker].flows->records[stub->flow];
}

/* Later packets follow this one to the flow's worker, until it has left there. */
static inline void stub_note_hand_off(struct stub *stub, uint32_t place)
{
    stub->last_handed_off = place;
    stub->hop = 0;
}

/* NULL, and WORKER_NONE, if the tuple has none. */
struct stub *stub_find(const struct worker_ctx *ctx, const struct tuple *tuple);
unsigned stub_worker(const struct worker_ctx *ctx, const struct tuple *tuple);
bool stub_add(struct worker_ctx *ctx, unsigned from, const struct message *request);
void stub_unclaim(struct worker_ctx *ctx, unsigned from, const struct message *notice);

/* For an ended record whose unclaim is in the worker's ring: frees it once that has been read. */
void stub_await_removal(struct worker_ctx *ctx, unsigned worker, uint32_t record);
void stubs_reclaim_records(struct worker_ctx *ctx);
