/* The rings between workers. pipeline/message_dispatch.c acts on what they carry. */
#include "message.h"

#include <rte_ring.h>

#include "engine/core/packet_count.h"

/* Smaller with many workers, because the number of rings grows with their square. */
unsigned message_ring_size(unsigned workers)
{
    return workers <= 4 ? 8192 : workers <= 16 ? 2048 : 512;
}

void message_enqueue(struct worker_ctx *ctx, unsigned worker, const struct message *message)
{
    rte_ring_sp_enqueue_elem(ctx->handoff->peers[worker].to, (void *)message, sizeof(*message));
}

bool message_notify(struct worker_ctx *ctx, unsigned worker, const struct message *notice)
{

    if (rte_ring_free_count(ctx->handoff->peers[worker].to) <= ctx->handoff->requests_max)
        return false;
    message_enqueue(ctx, worker, notice);
    return true;
}

bool message_request(struct worker_ctx *ctx, unsigned worker, const struct message *request)
{
    struct peer *peer = &ctx->handoff->peers[worker];

    if (peer->unanswered == ctx->handoff->requests_max || !message_notify(ctx, worker, request))
        return false;
    peer->unanswered++;
    return true;
}

bool message_can_ask_all(const struct worker_ctx *ctx)
{
    for (unsigned worker = 0; worker < ctx->workers; worker++) {
        const struct peer *peer = &ctx->handoff->peers[worker];

        if (peer->to && (peer->unanswered >= ctx->handoff->requests_max / 4 ||
                         rte_ring_free_count(peer->to) <= 2 * ctx->handoff->requests_max))
            return false;
    }
    return true;
}

void packet_hand_off(struct worker_ctx *ctx, unsigned worker, struct rte_mbuf *mbuf)
{
    unsigned packets = mbuf->nb_segs;

    trace_observe(ctx, PACKET_HANDED_OFF, mbuf, NULL);
    if (message_notify(ctx, worker, &(struct message){.kind = MESSAGE_PACKET, .mbuf = mbuf}))
        ctx->counters.handed_off += packets;
    else
        packet_drop(ctx, mbuf, DROP_HANDOFF_FULL);
}

/* A packet that was handed off is in another core's cache: first its mbuf, and then its data. */
static void prefetch_packets(const struct message *messages, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (messages[i].kind == MESSAGE_PACKET) {
            __builtin_prefetch(messages[i].mbuf, 1);
            __builtin_prefetch(packet_meta(messages[i].mbuf));
        }
    }
    for (unsigned i = 0; i < count; i++)
        if (messages[i].kind == MESSAGE_PACKET)
            __builtin_prefetch(rte_pktmbuf_mtod(messages[i].mbuf, void *), 1);
}

unsigned messages_receive(struct worker_ctx *ctx, unsigned from,
                          struct message messages[MESSAGES_A_TURN])
{
    struct rte_ring *ring = ctx->handoff->peers[from].from;
    unsigned count = ring ? rte_ring_sc_dequeue_burst_elem(ring, messages, sizeof(*messages),
                                                           MESSAGES_A_TURN, NULL)
                          : 0;

    prefetch_packets(messages, count);
    return count;
}

void messages_discard(struct worker_ctx *ctx)
{
    struct message messages[MESSAGES_A_TURN];

    for (unsigned from = 0; from < ctx->workers; from++)
        for (unsigned count; (count = messages_receive(ctx, from, messages));)
            for (unsigned i = 0; i < count; i++)
                if (messages[i].kind == MESSAGE_PACKET)
                    rte_pktmbuf_free(messages[i].mbuf);
}
