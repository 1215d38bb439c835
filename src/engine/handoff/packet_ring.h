/* Packets for other workers. A burst's are staged, and go into each ring at once. */
#pragma once

#include "handoff.h"

/* A burst may stage each of its packets, and must then call packets_flush(). */
static inline void packet_stage(struct handoff *handoff, unsigned worker,
                                struct handed_packet packet)
{
    handoff->staged[worker][handoff->peers[worker].staged++] = packet;
    handoff->staging |= 1ULL << worker;
}

void packets_flush(struct worker_ctx *ctx);
/* For a packet with metadata. It goes at once, behind those that are staged. */
void packet_hand_off(struct worker_ctx *ctx, unsigned worker, struct rte_mbuf *mbuf);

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

/* Frees the packets that are still on their way from the peer. */
void packets_discard(const struct peer *peer);
