/*
 * How fast paths send. A fast path changes no packet or flow until it is sure, so that whatever it
 * refuses can go to the slow path as it came.
 */
#pragma once

#include "weir/net/datagram.h"

#include "engine/output/output.h"

/* The last route through a gateway that a run has used. No hop goes away during a run. */
struct route_memo {
    const struct route *route;
    struct hop *hop;
};

static __rte_always_inline struct hop *fastpath_hop(struct worker_ctx *ctx, struct route_memo *memo,
                                                    const struct route *route, struct addr dst)
{
    if (likely(route == memo->route))
        return memo->hop;

    struct hop *hop = hop_resolve_route(ctx, route, dst).hop;

    if (hop && hop != &ctx->hops->sender && !addr_is_unset(&route->via))
        *memo = (struct route_memo){route, hop};
    return hop;
}

static __rte_always_inline bool fastpath_may_send(const struct worker_ctx *ctx,
                                                  struct datagram_at at, const struct hop *hop)
{
    return output_is_clear(ctx, hop, at.size) && *ip_ttl(at.ip, at.family) > 1;
}

/* Takes the change to the sum of the addresses, for IPv4's checksum. */
static __rte_always_inline void datagram_lower_ttl(struct datagram_at at, int64_t addresses)
{
    struct ipv4 *ipv4 = (struct ipv4 *)at.ip;

    if (at.family == IPV4)
        ipv4->checksum = checksum_changed(ipv4->checksum, addresses - htons(0x100));
    --*ip_ttl(at.ip, at.family);
}

static __rte_always_inline void datagram_change_checksum(struct datagram_at at, uint8_t protocol,
                                                         int64_t change)
{
    struct tcp *tcp = datagram_payload(at);
    struct udp *udp = datagram_payload(at);

    if (protocol == IPPROTO_TCP)
        tcp->checksum = checksum_changed(tcp->checksum, change);
    else
        udp->checksum = udp_checksum_kept(udp->checksum, checksum_changed(udp->checksum, change));
}

/* Gives it the tuple's ports the other way round, and returns the change to its checksum. */
static __rte_always_inline int64_t datagram_reverse_ports(struct datagram_at at,
                                                          const struct short_tuple *tuple)
{
    uint32_t ports = *(const any_u32 *)&tuple->src_port, swapped = ports << 16 | ports >> 16;

    return sum_replace(datagram_payload(at), &swapped, sizeof(swapped));
}

static __rte_always_inline void fastpath_route(struct worker_ctx *ctx, struct datagram_at at,
                                               struct hop *hop, int64_t addresses)
{
    datagram_lower_ttl(at, addresses);
    datagram_trim(at);
    output_queue(ctx, hop, at.frame, at.ip - sizeof(struct ethernet));
}

/* Mends the transport checksum first, for which the ports count too. */
static __rte_always_inline void fastpath_send(struct worker_ctx *ctx, struct datagram_at at,
                                              struct hop *hop, int64_t addresses, int64_t ports,
                                              uint8_t protocol)
{
    datagram_change_checksum(at, protocol, addresses + ports);
    fastpath_route(ctx, at, hop, addresses);
}

/* Gives the packet the reverse of the other side's tuple, and sends it. */
static __rte_always_inline void fastpath_translate(struct worker_ctx *ctx, struct datagram_at at,
                                                   const struct flow_table *table,
                                                   const struct flow *flow, enum side side,
                                                   struct hop *hop, uint8_t protocol)
{
    const struct short_tuple *narrow = &flow->tuples[side_other(side)];
    const void *src = &narrow->dst, *dst = &narrow->src;

    if (at.family == IPV6) {
        src = &table->wide[flow_number(table, flow)][side_other(side)].dst;
        dst = &table->wide[flow_number(table, flow)][side_other(side)].src;
    }

    size_t size = addr_size(at.family);
    uint8_t *field = ip_addresses(at.ip, at.family);
    int64_t addresses = sum_replace(field, src, size) + sum_replace(field + size, dst, size);

    fastpath_send(ctx, at, hop, addresses, datagram_reverse_ports(at, narrow), protocol);
}
