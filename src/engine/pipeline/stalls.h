/* Connections that wait for an acknowledgement, watched to see whether size is the cause. */
#pragma once

#include "engine/core/context.h"

enum { STALL_SLOTS = 64 };

struct stall {
    const struct flow *flow; /* NULL in a free slot */
    uint32_t created_ms;     /* tells it from a later flow in that record */
    uint32_t acked, size;
    enum side sender;
    uint64_t asked_ms; /* or when it was found */
    uint8_t answers;   /* in a row */
    bool awaits_answer;
};

/* A flow has the slot that its record's number gives it. */
struct stalls {
    uint32_t count;
    uint32_t at; /* the record at which the next search starts */
    struct stall slots[STALL_SLOTS];
};

void stalls_search(struct worker_ctx *ctx, struct stalls *stalls);
/* Takes the place of flow_forward() while any flow is watched. */
enum drop stalls_forward(struct worker_ctx *ctx, struct stalls *stalls, struct flow *flow,
                         enum side side, struct packet *packet);
