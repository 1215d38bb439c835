/* A frame of a burst, as its first look has sorted it. */
#pragma once

#include "state.h"

enum lane { LANE_IPV4 = IPV4, LANE_IPV6 = IPV6, LANE_GENERAL, LANE_DROPPED, LANE_COOKIE };

struct arrival {
    struct rte_mbuf *frame;
    uint8_t *ip;
    uint32_t static_rules[2]; /* for a frame that has no flow: by source and by destination */
    uint16_t size;            /* of the datagram */
    uint8_t port, lane, family;
    uint8_t slot; /* in its lane's lookup or batch */
};

static inline void give_parcel(const struct arrival *arrival)
{
    *parcel_of(arrival->frame) = (struct parcel){.port = arrival->port};
}

/* For a frame in the lane of a family. False if its transport header contradicts its size. */
static __rte_always_inline bool arrival_parse(const struct arrival *arrival, enum family family,
                                              struct packet *packet)
{
    packet_parse_plain(packet, arrival->frame, arrival->ip, arrival->size, family);
    if (packet->kind == KIND_UDP)
        return ntohs(((const struct udp *)packet->payload)->length) == packet_payload_size(packet);
    return tcp_header_size(packet_tcp(packet)) >= sizeof(struct tcp) &&
           tcp_header_size(packet_tcp(packet)) <= packet_payload_size(packet);
}
