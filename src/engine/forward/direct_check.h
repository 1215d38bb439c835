/* The packets of health checks at a service's address. They have no flow, and meet no rule. */
#pragma once

#include "weir/net/packet.h"

#include "engine/core/context.h"

bool direct_check_match(struct worker_ctx *ctx, struct packet *packet);

/* True if the packet was of such a check, and has been dealt with. */
static inline bool direct_check_takes(struct worker_ctx *ctx, struct packet *packet)
{
    return unlikely(ctx->snapshot->direct_checks) && direct_check_match(ctx, packet);
}
