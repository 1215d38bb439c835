/* How fast paths send a packet that needs a new IP header: of the other family, or a tunnel's. */
#pragma once

#include "weir/net/rewrite.h"

#include "forward.h"
#include "rewrite.h"

static __rte_always_inline struct packet datagram_header(struct datagram_at at)
{
    return (struct packet){.ip = at.ip, .family = at.family};
}

static __rte_always_inline bool fastpath_may_cross(const struct worker_ctx *ctx,
                                                   struct datagram_at at, const struct hop *hop,
                                                   uint8_t protocol)
{
    struct packet header = datagram_header(at);
    const struct udp *udp = datagram_payload(at);

    at.size += ip_header_size(family_other(at.family)) - ip_header_size(at.family);
    /* The slow path cuts what IPv6's routers would not, and sums UDP that has no checksum. */
    return fastpath_may_send(ctx, at, hop) &&
           (at.family == IPV6 ||
            ((packet_dont_fragment(&header) || at.size <= ctx->snapshot->options.ipv6_min_mtu) &&
             (protocol != IPPROTO_UDP || udp->checksum)));
}

/* Gives the packet the reverse of the other side's tuple, in the other family (RFC 7915). */
static __rte_always_inline void fastpath_cross(struct worker_ctx *ctx, struct datagram_at at,
                                               const struct flow_table *table,
                                               const struct flow *flow, enum side side,
                                               struct hop *hop, uint8_t protocol)
{
    enum family family = family_other(at.family);
    const struct short_tuple *narrow = &flow->tuples[side_other(side)];
    struct wide_addresses ipv4 = {addr_from_ipv4(narrow->src), addr_from_ipv4(narrow->dst)};
    const struct wide_addresses *other =
        family == IPV4 ? &ipv4 : &table->wide[flow_number(table, flow)][side_other(side)];
    int growth = (int)ip_header_size(family) - (int)ip_header_size(at.family);
    struct datagram_at out = {at.frame, at.ip - growth, at.size + growth, family};
    struct packet header = datagram_header(at);
    struct ip_fields fields = {&other->dst,
                               &other->src,
                               at.size - ip_header_size(at.family),
                               protocol,
                               *ip_ttl(at.ip, at.family) - 1,
                               packet_tos(&header),
                               .dont_fragment = translated_dont_fragment(out.size)};
    uint64_t before = sum_bytes(ip_addresses(at.ip, at.family), (size_t)2 * addr_size(at.family));

    if (family == IPV4 && !fields.dont_fragment)
        fields.id = output_fresh_id(ctx, fields.dst);
    datagram_change_checksum(out, protocol,
                             sum_change(before, ip_header_write(out.ip, &fields, family)) +
                                 datagram_reverse_ports(out, narrow));
    ((struct ethernet *)out.ip - 1)->type = ether_type(family);
    out.frame->data_off -= growth;
    datagram_trim(out);
    output_queue(ctx, hop, out.frame, out.ip - sizeof(struct ethernet));
}

static __rte_always_inline bool fastpath_may_tunnel(const struct worker_ctx *ctx,
                                                    struct datagram_at at, const struct flow *flow,
                                                    const struct hop *hop, struct tuple *tunnel)
{
    at.size += tunnel_overhead(flow_family(flow, REPLY), flow->delivery == DELIVERY_GUE);
    return fastpath_may_send(ctx, at, hop) && flow_tunnel(ctx, flow, hop_port(hop), tunnel);
}

static __rte_always_inline void fastpath_tunnel(struct worker_ctx *ctx, struct datagram_at at,
                                                struct hop *hop, const struct tuple *tunnel)
{
    struct packet packet = {.mbuf = at.frame,
                            .ip = at.ip,
                            .end = at.ip + at.size,
                            .size = at.size,
                            .family = at.family};
    bool whole = packet_dont_fragment(&packet);

    datagram_lower_ttl(at, 0);
    packet_encapsulate(&packet, tunnel, whole, whole ? 0 : output_fresh_id(ctx, &tunnel->dst));
    output_queue(ctx, hop, at.frame, packet.ip - sizeof(struct ethernet));
}
