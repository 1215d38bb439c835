/* Giving a frame its link header, and putting it in its device's queue. */
#pragma once

#include "nexthop.h"

/* Sends a frame that fits the hop, or holds it until the hop has answered. */
void output_frame(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame, uint32_t id,
                  const char *note);

/* For a hop whose MAC is known and whose queue has room. */
static __rte_always_inline void output_queue(struct worker_ctx *ctx, struct hop *hop,
                                             struct rte_mbuf *frame, uint8_t *data)
{
    if (unlikely(hop->vlan)) {
        data -= VLAN_TAG_SIZE;
        frame->data_off -= VLAN_TAG_SIZE;
        frame->data_len += VLAN_TAG_SIZE;
        frame->pkt_len += VLAN_TAG_SIZE;
        *(any_u32 *)(data + 2 * sizeof(struct mac)) = htonl((uint32_t)ETHER_VLAN << 16 | hop->vlan);
    }
    memcpy(data, &hop->dst, 2 * sizeof(struct mac));
    hop->used = true;
    ctx->outputs[hop->device][ctx->output_counts[hop->device]++] = frame;
}

/* Whether output_queue() is all that an unobserved packet in one piece needs. */
static inline bool output_is_clear(const struct worker_ctx *ctx, const struct hop *hop,
                                   uint32_t size)
{
    return size <= hop->fast_mtu && ctx->output_counts[hop->device] < OUTPUT_MAX;
}
