/* Queues of packets that wait for a next hop, a flow or the other nodes. All share one limit. */
#pragma once

#include "context.h"

/* Drops the packet if the queue is at `limit` or all nodes are taken. */
bool hold_add(struct worker_ctx *ctx, uint16_t *queue, unsigned limit, struct rte_mbuf *mbuf,
              const char *note);
static inline unsigned hold_length(const struct worker_ctx *ctx, uint16_t queue)
{
    return ctx->holds.nodes[queue].length;
}

/* The oldest packet, or NULL. */
struct rte_mbuf *hold_take(struct worker_ctx *ctx, uint16_t *queue);
/* Has the packets dispatched again, after the one in hand. */
void hold_release(struct worker_ctx *ctx, uint16_t *queue);
void hold_drop(struct worker_ctx *ctx, uint16_t *queue, enum drop reason);
void holds_init(struct holds *holds);
void holds_free(struct holds *holds);
