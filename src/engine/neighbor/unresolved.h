/*
 * The next hops whose MAC is not known, and the packets that wait for them. When either runs out of
 * room the oldest give way, so a flood for unused addresses cannot shut out a neighbor that
 * answers.
 */
#pragma once

#include "nexthop.h"

/* For a hop that has become unresolved, and for one that is about to be resolved or removed. */
void unresolved_add(struct worker_ctx *ctx, struct hop *hop);
void unresolved_remove(struct worker_ctx *ctx, struct hop *hop);

/* Holds a frame that lacks only its MACs, or drops it. */
void unresolved_hold(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame);
/* Drops the packets of a hop that is still unresolved. */
void unresolved_drop_held(struct worker_ctx *ctx, struct hop *hop, enum drop reason);

bool unresolved_has_room(const struct worker_ctx *ctx);
/* Makes room for new ones. It removes hops, so no caller may have one in hand. */
void unresolved_trim(struct worker_ctx *ctx);

/* So many that most of them will be unused addresses. */
static inline bool unresolved_is_flooded(const struct worker_ctx *ctx)
{
    return ctx->hops->unresolved > ctx->hops->store.capacity / 16;
}
