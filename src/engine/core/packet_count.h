/*
 * Every packet's coming and going is counted here, so that the counters balance. A reassembled
 * datagram counts as the fragments that it is made of.
 */
#pragma once

#include "context.h"

void trace_emit(struct worker_ctx *ctx, struct observation observation);

static inline void trace_observe(struct worker_ctx *ctx, enum packet_event event,
                                 const struct rte_mbuf *mbuf, const char *note)
{
    if (unlikely(ctx->observer))
        trace_emit(ctx, (struct observation){.event = event, .frame = mbuf, .note = note});
}

void packet_drop(struct worker_ctx *ctx, struct rte_mbuf *mbuf, enum drop reason);
void packet_consume(struct worker_ctx *ctx, struct rte_mbuf *mbuf, const char *note);
/* Consumed, but the mbuf is kept for an answer. */
static inline void packet_recycle(struct worker_ctx *ctx, struct rte_mbuf *mbuf, const char *note)
{
    ctx->counters.consumed += mbuf->nb_segs;
    trace_observe(ctx, PACKET_CONSUMED, mbuf, note);
}

/* An empty mbuf. If there is none, a packet counts as generated and dropped. */
struct rte_mbuf *packet_allocate(struct worker_ctx *ctx);
/* Counts a packet that has just been built, and gives it its metadata. */
static inline void packet_generate(struct worker_ctx *ctx, struct rte_mbuf *mbuf, unsigned port,
                                   const char *note)
{
    *packet_meta(mbuf) = (struct packet_meta){.port = port, .flags = META_GENERATED};
    ctx->counters.generated += mbuf->nb_segs;
    if (unlikely(ctx->observer))
        trace_emit(ctx, (struct observation){
                            .event = PACKET_GENERATED, .frame = mbuf, .port = port, .note = note});
}
