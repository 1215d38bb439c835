/* Puts staged packets in their rings, and drops those that find no room. */
#include "packet_ring.h"

#include "engine/core/packet_count.h"

void packets_enqueue(struct worker_ctx *ctx, unsigned worker)
{
    struct peer *peer = &ctx->handoff->peers[worker];
    const struct handed_packet *staged = ctx->handoff->staged[worker];
    unsigned count = peer->staged;
    unsigned sent =
        rte_ring_sp_enqueue_burst_elem(peer->packets_to, staged, sizeof(*staged), count, NULL);

    peer->staged = 0;
    peer->enqueued += sent;
    ctx->counters.handed_off += sent;
    for (unsigned i = sent; i < count; i++) {
        handed_packet_give_meta(&staged[i]);
        packet_drop(ctx, staged[i].frame, DROP_HANDOFF_FULL);
    }
}

void packets_flush(struct worker_ctx *ctx)
{
    struct handoff *handoff = ctx->handoff;

    for (; handoff->staging; handoff->staging &= handoff->staging - 1)
        packets_enqueue(ctx, rte_bsf64(handoff->staging));
    for (; handoff->taken_from; handoff->taken_from &= handoff->taken_from - 1) {
        struct peer *peer = &handoff->peers[rte_bsf64(handoff->taken_from)];

        __atomic_store_n(&peer->packets_done, peer->packets_from->cons.tail, __ATOMIC_RELEASE);
    }
}

uint32_t packet_hand_off(struct worker_ctx *ctx, unsigned worker, struct rte_mbuf *mbuf)
{
    trace_observe(ctx, PACKET_HANDED_OFF, mbuf, NULL);
    ctx->counters.handed_off += mbuf->nb_segs - 1;
    return packet_stage(ctx, worker, (struct handed_packet){.frame = mbuf});
}

void packets_discard(struct handoff *handoff, unsigned worker)
{
    const struct peer *peer = &handoff->peers[worker];
    struct handed_packet packets[BURST_MAX];

    for (unsigned i = 0; i < peer->staged; i++)
        rte_pktmbuf_free(handoff->staged[worker][i].frame);
    for (unsigned count; peer->packets_from && (count = packets_receive(peer, packets));)
        for (unsigned i = 0; i < count; i++)
            rte_pktmbuf_free(packets[i].frame);
}
