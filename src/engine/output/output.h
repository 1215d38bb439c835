/* The way out: TTL and MTU, fragmenting, link headers and the devices' queues. */
#pragma once

#include "weir/net/tcp_options.h"

#include "engine/neighbor/nexthop.h"

/* Whether weir is the packet's router, rather than its source or its host's way out. */
static inline bool output_counts_as_hop(const struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    return !meta->loops && !(meta->flags & (META_FROM_HOST | META_GENERATED));
}

void output_expire(struct engine *engine, struct packet *packet);
bool output_check_unusual_size(struct engine *engine, struct packet *packet, const struct hop *hop,
                               enum family family, int growth);

/*
 * These two run before a packet is changed, so that an ICMP error quotes it as it was sent. They
 * return false once they have dropped it.
 */
static inline bool output_check_ttl(struct engine *engine, struct packet *packet)
{
    if (likely(*ip_ttl(packet->ip, packet->family) > 1) || !output_counts_as_hop(packet))
        return true;
    output_expire(engine, packet);
    return false;
}

/* It will leave in `family`, longer by `growth` bytes. */
static inline bool output_check_size(struct engine *engine, struct packet *packet,
                                     const struct hop *hop, enum family family, int growth)
{
    return (packet->size <= hop->fast_mtu && family == packet->family && !growth) ||
           output_check_unusual_size(engine, packet, hop, family, growth);
}

/* Does what a router does to a packet that it passes on: TTL and MSS clamp. */
void output_pass(struct engine *engine, struct packet *packet, const struct hop *hop);
void output_clamp_syn(const struct engine *engine, struct packet *packet, const struct hop *hop);

/* An identification that no other datagram of weir's to this address has had lately. */
uint32_t output_fresh_id(struct engine *engine, const struct addr *dst);

/* The size above which the packet leaves in fragments. */
static inline uint32_t output_piece_size(const struct engine *engine, const struct hop *hop,
                                         const struct packet *packet)
{
    uint32_t limit = packet_meta(packet->mbuf)->fragment_limit, mtu = hop_mtu(engine, hop);
    /* Tiny fragments on the way in must not make thousands on the way out. */
    uint32_t floor = packet->family == IPV4 ? IPV4_USUAL_MIN_MTU : IPV6_MIN_MTU;

    return limit ? RTE_MIN(mtu, RTE_MAX(limit, floor)) : mtu;
}

/* Sends a packet, in fragments if it must be. */
void output_packet(struct engine *engine, struct hop *hop, struct packet *packet, uint32_t id,
                   const char *note);
/* Sends a frame that fits the hop. */
void output_frame(struct engine *engine, struct hop *hop, struct rte_mbuf *frame, uint32_t id,
                  const char *note);

/* For a hop whose MAC is known and whose queue has room. */
static __rte_always_inline void output_queue(struct engine *engine, struct hop *hop,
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
    engine->outputs[hop->device][engine->output_counts[hop->device]++] = frame;
}

static inline uint32_t output_clamp(const struct engine *engine, unsigned port, enum family family)
{
    const struct port_options *options = &engine_port(engine, port)->options;

    if (options->clamp_mss == CLAMP_MSS_TO_MTU)
        return tcp_mss_for_mtu(family, options->mtu);
    return options->clamp_mss ? options->clamp_mss : UINT16_MAX;
}

/* The largest segment that a port's MTU and its `clamp-mss` allow. */
static inline uint16_t output_port_mss(const struct engine *engine, unsigned port,
                                       enum family family)
{
    return RTE_MIN(tcp_mss_for_mtu(family, engine_port(engine, port)->options.mtu),
                   output_clamp(engine, port, family));
}

/* Whether output_queue() is all that an unobserved packet in one piece needs. */
static inline bool output_is_clear(const struct engine *engine, const struct hop *hop,
                                   uint32_t size)
{
    return size <= hop->fast_mtu && engine->output_counts[hop->device] < OUTPUT_MAX;
}
