/* Checks, tracks and rewrites a plain packet by a record, for fast_flow.c and fast_stub.c. */
#pragma once

#include "engine/forward/reframe.h"
#include "fastpath.h"

enum {
    BOTH_IPV6 = FLOW_IPV6 << ORIGINAL | FLOW_IPV6 << REPLY,
    SPECIAL = FLOW_PENDING | FLOW_DETACHED | FLOW_ONE_WAY | FLOW_HEADER_DUE | FLOW_TOA_DUE |
              FLOW_VIA_SENDER,
};

/* For so long, bursts fetch the IPv6 addresses of IPv4 packets' flows as well. */
enum { CROSSING_MS = 10 };

/*
 * What a flow does to its packets. Always a constant, so each gets code of its own. REWRITE_IF_ANY
 * is REWRITE_SAME_FAMILY for a snapshot with routed flows, which it has short cuts for.
 */
enum rewrite {
    REWRITE_SAME_FAMILY,
    REWRITE_IF_ANY,
    REWRITE_OTHER_FAMILY,
    REWRITE_DIRECT,
    REWRITE_TUNNEL
};

/* Whether the flow keeps the family, and is special in no way but `wanted`. */
static __rte_always_inline bool is_of_kind(const struct flow *flow, enum family family,
                                           unsigned wanted)
{
    return (flow->flags & (BOTH_IPV6 | SPECIAL)) == ((family == IPV6 ? BOTH_IPV6 : 0) | wanted);
}

/* A flow's state implies its protocol. */
static __rte_always_inline bool track(struct match match, struct datagram_at at, uint8_t protocol,
                                      bool one_way)
{
    struct flow *flow = match.flow;
    uint32_t size = at.size - ip_header_size(at.family);
    struct tcp *tcp = datagram_payload(at);
    const struct udp *udp = datagram_payload(at);

    if (protocol == IPPROTO_UDP)
        return (flow->state == STATE_UDP_ANSWERED ||
                (flow->state == STATE_UDP_UNANSWERED && match.side == ORIGINAL)) &&
               ntohs(udp->length) == size;
    if (unlikely(flow->flags & (FLOW_SEQADJ | FLOW_TOA)))
        return !one_way && tcp_edit_plain(flow, match.side, tcp, size);
    return one_way ? tcp_track_plain_one_way(flow, tcp, size)
                   : tcp_track_plain(flow, match.side, tcp, size, ntohl(tcp->ack));
}

/* Whether the packet would leave with the tuple that it has. */
static __rte_always_inline bool keeps_tuple(const struct flow_table *table, struct match match,
                                            struct flow_key key)
{
    uint32_t ports = *(const any_u32 *)key.ports, reversed = ports << 16 | ports >> 16;

    return flow_has_endpoints(table, (struct match){match.flow, side_other(match.side)},
                              (struct flow_key){key.dst, key.src, &reversed, .family = key.family});
}

static __rte_always_inline bool pass(struct worker_ctx *ctx, const struct flow_table *table,
                                     struct match match, struct datagram_at at, struct hop *hop,
                                     uint8_t protocol, enum rewrite rewrite)
{
    struct flow *flow = match.flow;
    struct tuple tunnel;
    bool may_send = rewrite == REWRITE_OTHER_FAMILY ? fastpath_may_cross(ctx, at, hop, protocol)
                    : rewrite == REWRITE_TUNNEL ? fastpath_may_tunnel(ctx, at, flow, hop, &tunnel)
                                                : fastpath_may_send(ctx, at, hop);

    if (unlikely(!may_send || !track(match, at, protocol, rewrite >= REWRITE_DIRECT)))
        return false;

    struct account *account = &ctx->accounts[flow->id];

    flow->seen_ms = ctx->now_ms;
    account->traffic[match.side].packets++;
    account->traffic[match.side].bytes += at.size;
    if (rewrite == REWRITE_IF_ANY && keeps_tuple(table, match, datagram_key(at)))
        fastpath_send(ctx, at, hop, 0, 0, protocol);
    else if (rewrite <= REWRITE_IF_ANY)
        fastpath_translate(ctx, at, table, flow, match.side, hop, protocol);
    else if (rewrite == REWRITE_OTHER_FAMILY)
        fastpath_cross(ctx, at, table, flow, match.side, hop, protocol);
    else if (rewrite == REWRITE_DIRECT)
        fastpath_route(ctx, at, hop, 0);
    else
        fastpath_tunnel(ctx, at, hop, &tunnel);
    return true;
}

/*
 * Where both sides are checked, the client's port is in the record's second line. Most clients come
 * in by the port that their replies leave by, which the first line leads to.
 */
static __rte_always_inline bool is_on_its_port(const struct worker_ctx *ctx, struct match match,
                                               unsigned port, bool short_cut)
{
    const struct flow *flow = match.flow;

    if (short_cut && match.side == ORIGINAL && flow->flags & FLOW_RPF << REPLY) {
        const struct hop *back = hop_at(&engine_of(ctx)->hops, flow->hops[REPLY]);

        if (likely(back->ref == flow->hops[REPLY] && hop_port(back) == port))
            return true;
    }
    return flow_rpf_port(flow, match.side) == port;
}

/* The record is in `table`, and `ref` is a next hop of this worker's. */
static __rte_always_inline bool try_record(struct worker_ctx *ctx,
                                           const struct rx_packet *rx_packet,
                                           const struct flow_table *table, struct match match,
                                           uint32_t ref, enum family family, enum rewrite rewrite)
{
    const struct flow *flow = match.flow;
    struct datagram_at at = rx_packet_datagram(rx_packet, family);
    struct flow_key key = datagram_key(at);
    struct hop *hop = hop_at(&engine_of(ctx)->hops, ref);

    if (unlikely((flow->flags & FLOW_RPF << match.side &&
                  !is_on_its_port(ctx, match, rx_packet->port, rewrite == REWRITE_IF_ANY)) ||
                 !flow_has_endpoints(table, match, key) || hop->ref != ref))
        return false;
    if (key.protocol == IPPROTO_TCP)
        return pass(ctx, table, match, at, hop, IPPROTO_TCP, rewrite);
    return key.protocol == IPPROTO_UDP && pass(ctx, table, match, at, hop, IPPROTO_UDP, rewrite);
}

/* In fast_stub.c. Forwards the packet or hands it off, unless it is not the stub's. */
extern bool (*const stub_fastpaths[FAMILIES])(struct worker_ctx *ctx,
                                              const struct rx_packet *rx_packet);
