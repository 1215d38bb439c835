/* Puts staged packets in their rings, and drops those that find no room. */
#include "packet_ring.h"

#include "engine/core/packet_count.h"

static void flush(struct worker_ctx *ctx, unsigned worker)
{
    struct peer *peer = &ctx->handoff->peers[worker];
    const struct handed_packet *staged = ctx->handoff->staged[worker];
    unsigned count = peer->staged;
    unsigned sent =
        rte_ring_sp_enqueue_burst_elem(peer->packets_to, staged, sizeof(*staged), count, NULL);

    peer->staged = 0;
    ctx->counters.handed_off += sent;
    for (unsigned i = sent; i < count; i++) {
        handed_packet_give_meta(&staged[i]);
        packet_drop(ctx, staged[i].frame, DROP_HANDOFF_FULL);
    }
}

void packets_flush(struct worker_ctx *ctx)
{
    for (uint64_t *staging = &ctx->handoff->staging; *staging; *staging &= *staging - 1)
        flush(ctx, rte_bsf64(*staging));
}

void packet_hand_off(struct worker_ctx *ctx, unsigned worker, struct rte_mbuf *mbuf)
{
    const struct peer *peer = &ctx->handoff->peers[worker];
    unsigned packets = mbuf->nb_segs;

    trace_observe(ctx, PACKET_HANDED_OFF, mbuf, NULL);
    if (peer->staged)
        packets_flush(ctx);
    if (rte_ring_sp_enqueue_elem(peer->packets_to, &(struct handed_packet){.frame = mbuf},
                                 sizeof(struct handed_packet)) == 0)
        ctx->counters.handed_off += packets;
    else
        packet_drop(ctx, mbuf, DROP_HANDOFF_FULL);
}

void packets_discard(const struct peer *peer)
{
    struct handed_packet packets[BURST_MAX];

    for (unsigned count; peer->packets_from && (count = packets_receive(peer, packets));)
        for (unsigned i = 0; i < count; i++)
            rte_pktmbuf_free(packets[i].frame);
}
