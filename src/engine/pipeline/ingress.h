/* The way in: which port a frame belongs to, and whether it is meant for weir. */
#pragma once

#include "engine/core/packet_count.h"

/* For frames that are tagged, chained or too short. Strips a tag. PORT_NONE once it is dropped. */
unsigned ingress_unusual(struct worker_ctx *ctx, unsigned device, struct rte_mbuf *frame);

static inline unsigned ingress_port(struct worker_ctx *ctx, unsigned device, struct rte_mbuf *frame)
{
    be16 type = rte_pktmbuf_mtod(frame, struct ethernet *)->type;

    if (unlikely(frame->nb_segs > 1 || frame->data_len < sizeof(struct ethernet) ||
                 type == htons(ETHER_VLAN) || type == htons(ETHER_QINQ)))
        return ingress_unusual(ctx, device, frame);
    return ctx->snapshot->devices[device].port;
}

/* Gives the frame its metadata and sends it down the slow path. */
void ingress_dispatch(struct worker_ctx *ctx, unsigned port, struct rte_mbuf *frame);
