/*
 * A flow keeps what was chosen at its first packet: its rule or backend, its source address and
 * port, its way out, and that it was let in. This is where a change of those catches up with it.
 */
#pragma once

#include "engine/core/context.h"

/* A pass through all records. */
struct review {
    uint32_t left, at, extent;
    uint64_t done_serial; /* the routing under which all flows have been revalidated */
    bool has_older_flows; /* connections that are older than a static rule for their addresses */
    uint64_t again_ms;    /* when to see whether those have gone */
};

enum validity {
    FLOW_VALID,
    FLOW_OUTDATED, /* TCP runs to its end; other flows end, and their next packet chooses anew */
    FLOW_FORBIDDEN,
    FLOW_STRANDED, /* its packets would leave by a way that its address does not belong to */
};

enum validity flow_validity(const struct worker_ctx *ctx, const struct flow *flow);

static inline bool validity_ends(enum validity validity, const struct flow *flow)
{
    return validity > (flow->protocol == IPPROTO_TCP ? FLOW_OUTDATED : FLOW_VALID);
}

/* Acts on a running flow's validity. False if that has ended it. */
bool flow_revalidate(struct worker_ctx *ctx, struct flow *flow);

/* Has every flow revalidated, over the turns to come. */
void flows_review(struct worker_ctx *ctx);
void review_note_progress(struct worker_ctx *ctx);

/* From any thread. */
static inline bool review_is_done(const struct review *review, const struct snapshot *snapshot)
{
    return __atomic_load_n(&review->done_serial, __ATOMIC_ACQUIRE) == snapshot->routing_serial;
}
