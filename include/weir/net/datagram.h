/* A whole datagram under a plain, sound header, unparsed. With a constant family it is free. */
#pragma once

#include "weir/net/packet.h"

struct datagram_at {
    struct rte_mbuf *frame;
    uint8_t *ip;
    uint32_t size;
    enum family family;
};

static __rte_always_inline void *datagram_payload(struct datagram_at at)
{
    return at.ip + ip_header_size(at.family);
}

static __rte_always_inline struct addr datagram_address(struct datagram_at at, unsigned index)
{
    return addr_of_wire(ip_addresses(at.ip, at.family) + (size_t)index * addr_size(at.family),
                        at.family);
}

static __rte_always_inline struct tuple datagram_tuple(struct datagram_at at)
{
    const struct udp *ports = datagram_payload(at);

    return (struct tuple){datagram_address(at, 0), datagram_address(at, 1), ports->src_port,
                          ports->dst_port, *ip_protocol(at.ip, at.family)};
}

/* Whether it is TCP or UDP that packet_parse() would pass, and that fills the datagram. */
static __rte_always_inline bool datagram_is_sound(struct datagram_at at)
{
    uint32_t size = at.size - ip_header_size(at.family);
    struct tuple tuple = datagram_tuple(at);

    if (addr_family(&tuple.src) != at.family || addr_family(&tuple.dst) != at.family)
        return false;
    if (tuple.protocol == IPPROTO_TCP)
        return tcp_header_fits(datagram_payload(at), size);
    return tuple.protocol == IPPROTO_UDP &&
           ntohs(((const struct udp *)datagram_payload(at))->length) == size;
}

/* Cuts off padding and trailers. */
static __rte_always_inline void datagram_trim(struct datagram_at at)
{
    at.frame->pkt_len = at.size + sizeof(struct ethernet);
    at.frame->data_len = at.size + sizeof(struct ethernet);
}

/* What packet_parse() would do for one that is sound. */
static __rte_always_inline void datagram_parse(struct datagram_at at, struct packet *packet)
{
    uint8_t protocol = *ip_protocol(at.ip, at.family);

    datagram_trim(at);
    *packet = (struct packet){.mbuf = at.frame,
                              .ip = at.ip,
                              .payload = datagram_payload(at),
                              .end = at.ip + at.size,
                              .size = at.size,
                              .family = at.family,
                              .kind = protocol == IPPROTO_TCP ? KIND_TCP : KIND_UDP,
                              .protocol = protocol,
                              .trackable = true};
    packet->tuple.src = packet_src(packet);
    packet->tuple.dst = packet_dst(packet);
    memcpy(&packet->tuple.src_port, packet->payload, 2 * sizeof(be16));
    packet->tuple.protocol = protocol;
}
