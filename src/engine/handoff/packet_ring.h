/*
 * Packets for other workers. They are staged, and go into the rings only when this worker's own
 * output has left, so that none overtakes an earlier packet of its flow.
 */
#pragma once

#include "handoff.h"

void packets_enqueue(struct worker_ctx *ctx, unsigned worker);

/* Returns the packet's place among all that have gone to the worker. */
static inline uint32_t packet_stage(struct worker_ctx *ctx, unsigned worker,
                                    struct handed_packet packet)
{
    struct handoff *handoff = ctx->handoff;
    struct peer *peer = &handoff->peers[worker];

    if (unlikely(peer->staged == STAGED_MAX))
        packets_enqueue(ctx, worker);
    handoff->staged[worker][peer->staged++] = packet;
    handoff->staging |= 1ULL << worker;
    return peer->enqueued + peer->staged;
}

/* Whether the packet at such a place has yet to leave the peer. */
static inline bool packet_is_under_way(const struct peer *peer, uint32_t place)
{
    uint32_t done = __atomic_load_n(peer->its_packets_done, __ATOMIC_ACQUIRE);

    return place - done - 1 < peer->enqueued + peer->staged - done;
}

/* For a packet with metadata. Returns its place too. */
uint32_t packet_hand_off(struct worker_ctx *ctx, unsigned worker, struct rte_mbuf *mbuf);
/* Once all output has left: enqueues what is staged, and tells peers that theirs are done. */
void packets_flush(struct worker_ctx *ctx);

static inline bool packets_need_flush(const struct handoff *handoff)
{
    return handoff->staging | handoff->taken_from;
}

static inline void handed_packet_give_meta(const struct handed_packet *packet)
{
    if (packet->size)
        *packet_meta(packet->frame) =
            (struct packet_meta){.port = packet->port, .flags = packet->flags};
}

static inline unsigned packets_receive(const struct peer *peer,
                                       struct handed_packet packets[BURST_MAX])
{
    return rte_ring_sc_dequeue_burst_elem(peer->packets_from, packets, sizeof(*packets), BURST_MAX,
                                          NULL);
}

/* Frees the packets that are staged for the worker, or still on their way from it. */
void packets_discard(struct handoff *handoff, unsigned worker);
