/* What is known of a connection that has come through a crash. tcp/recovery.c keeps it so. */
#pragma once

#include "engine/core/copies.h"

enum recovered_flag {
    RECOVERED_HEARD = 1 << 0, /* shifted by the side: the numbers are that side's word */
    RECOVERED_STALE = 1 << 2,
    /* It may have ended, and then what comes from its far side is another client's. */
    RECOVERED_UNPROVEN = 1 << 3,
    RECOVERED = 1 << 4,
};

static inline uint8_t flow_recovered(const struct worker_ctx *ctx, const struct flow *flow)
{
    return unlikely(flow->imported) ? ctx->recovered[flow_number(&ctx->flows, flow)] : 0;
}

static inline bool flow_is_stale(const struct worker_ctx *ctx, const struct flow *flow,
                                 enum side side)
{
    return flow_recovered(ctx, flow) & RECOVERED_STALE ||
           (flow_is_synced(ctx, flow) && sync_state_of(ctx, flow)->stale & 1 << side);
}
