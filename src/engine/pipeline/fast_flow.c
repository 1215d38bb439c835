/* The fast path of flows: plain TCP and UDP of open flows. */
#include "engine/forward/reframe.h"
#include "fastpath.h"

enum {
    BOTH_IPV6 = FLOW_IPV6 << ORIGINAL | FLOW_IPV6 << REPLY,
    SPECIAL = FLOW_PENDING | FLOW_DETACHED | FLOW_ONE_WAY | FLOW_HEADER_DUE | FLOW_TOA_DUE |
              FLOW_VIA_SENDER,
};

/* For so long, bursts fetch the IPv6 addresses of IPv4 packets' flows as well. */
enum { CROSSING_MS = 10 };

/* What a flow does to its packets. Always a constant, so each gets code of its own. */
enum rewrite { REWRITE_SAME_FAMILY, REWRITE_OTHER_FAMILY, REWRITE_DIRECT, REWRITE_TUNNEL };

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

static __rte_always_inline bool pass(struct worker_ctx *ctx, struct match match,
                                     struct datagram_at at, struct hop *hop, uint8_t protocol,
                                     enum rewrite rewrite)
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
    if (rewrite == REWRITE_SAME_FAMILY)
        fastpath_translate(ctx, at, flow, match.side, hop, protocol);
    else if (rewrite == REWRITE_OTHER_FAMILY)
        fastpath_cross(ctx, at, flow, match.side, hop, protocol);
    else if (rewrite == REWRITE_DIRECT)
        fastpath_route(ctx, at, hop, 0);
    else
        fastpath_tunnel(ctx, at, hop, &tunnel);
    return true;
}

static __rte_always_inline bool try_flow(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                         struct match match, enum family family,
                                         enum rewrite rewrite)
{
    const struct flow *flow = match.flow;
    struct datagram_at at = rx_packet_datagram(rx_packet, family);
    struct flow_key key = datagram_key(at);
    uint32_t ref = flow->hops[match.side];
    struct hop *hop = hop_at(&engine_of(ctx)->hops, ref);

    if (unlikely((flow->flags & FLOW_RPF << match.side &&
                  flow_rpf_port(flow, match.side) != rx_packet->port) ||
                 !flow_has_endpoints(&ctx->flows, match, key) || hop->ref != ref))
        return false;
    if (key.protocol == IPPROTO_TCP)
        return pass(ctx, match, at, hop, IPPROTO_TCP, rewrite);
    return key.protocol == IPPROTO_UDP && pass(ctx, match, at, hop, IPPROTO_UDP, rewrite);
}

static __rte_always_inline bool try_other_kinds_of(struct worker_ctx *ctx,
                                                   const struct rx_packet *rx_packet,
                                                   struct match match, enum family family)
{
    const struct flow *flow = match.flow;
    const struct ethernet *ethernet = (const struct ethernet *)rx_packet->ip - 1;
    unsigned special = flow->flags & SPECIAL & ~FLOW_VIA_SENDER;

    if (flow_family(flow, match.side) != family)
        return false;
    /* The slow path follows a client to another router. */
    if (flow->flags & FLOW_VIA_SENDER && match.side == ORIGINAL &&
        (rx_packet->port != flow->sender_port || !mac_equal(&ethernet->src, &flow->sender)))
        return false;
    if (special)
        return special == FLOW_ONE_WAY && match.side == ORIGINAL &&
               flow->delivery != DELIVERY_DIRECT &&
               try_flow(ctx, rx_packet, match, family, REWRITE_TUNNEL);
    if (family == IPV4 && flow_crosses_families(flow))
        engine_of(ctx)->crossing_until_ms = ctx->now_ms + CROSSING_MS;
    return flow_crosses_families(flow)
               ? try_flow(ctx, rx_packet, match, family, REWRITE_OTHER_FAMILY)
               : try_flow(ctx, rx_packet, match, family, REWRITE_SAME_FAMILY);
}

/* Apart, so that these take no registers from the commonest kinds. */
static __rte_noinline __attribute__((flatten)) bool
try_other_kinds(struct worker_ctx *ctx, const struct rx_packet *rx_packet, struct match match,
                enum family family)
{
    return family == IPV4 ? try_other_kinds_of(ctx, rx_packet, match, IPV4)
                          : try_other_kinds_of(ctx, rx_packet, match, IPV6);
}

static __rte_always_inline bool forward(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                        enum side side, enum family family)
{
    struct match match = {&ctx->flows.records[rx_packet->candidate / SIDES], side};

    if (likely(is_of_kind(match.flow, family, 0)))
        return try_flow(ctx, rx_packet, match, family, REWRITE_SAME_FAMILY);
    if (side == ORIGINAL && match.flow->delivery == DELIVERY_DIRECT &&
        is_of_kind(match.flow, family, FLOW_ONE_WAY | (match.flow->flags & FLOW_VIA_SENDER)))
        return try_flow(ctx, rx_packet, match, family, REWRITE_DIRECT);
    return try_other_kinds(ctx, rx_packet, match, family);
}

static __rte_always_inline struct rx_packet *run(struct worker_ctx *ctx,
                                                 struct rx_packet *rx_packet, enum family family)
{
    while (rx_packet->fastpath == FASTPATH_FLOW + family &&
           likely(rx_packet->candidate % SIDES == ORIGINAL
                      ? forward(ctx, rx_packet, ORIGINAL, family)
                      : forward(ctx, rx_packet, REPLY, family)))
        rx_packet++;
    return rx_packet;
}

FASTPATH_RUNS(flow_fastpath_runs, run);
