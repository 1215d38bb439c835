/* Sending a frame that may have to wait, or be traced. */
#include "transmit.h"

#include "arp_nd.h"
#include "engine/core/packet_count.h"

void output_frame(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame, uint32_t id,
                  const char *note)
{
    if (unlikely(hop_is_unresolved(hop))) {
        discovery_await(ctx, hop, frame);
        return;
    }
    if (unlikely(ctx->output_counts[hop->device] == OUTPUT_MAX)) {
        packet_drop(ctx, frame, hop->state == HOP_HOST ? DROP_HOST_FULL : DROP_TX_FULL);
        return;
    }
    frame->port = hop_port(hop);
    output_queue(ctx, hop, frame, rte_pktmbuf_mtod(frame, uint8_t *));
    if (unlikely(ctx->observer))
        trace_emit(ctx, (struct observation){.event = PACKET_FORWARDED,
                                             .frame = frame,
                                             .port = hop_port(hop),
                                             .id = id,
                                             .note = note});
}
