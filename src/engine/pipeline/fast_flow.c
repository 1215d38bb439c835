/* The fast path of flows: plain TCP and UDP of open flows. */
#include "fast_flow.h"

static __rte_always_inline bool try_flow(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                         struct match match, enum family family,
                                         enum rewrite rewrite)
{
    return try_record(ctx, rx_packet, &ctx->flows, match, match.flow->hops[match.side], family,
                      rewrite);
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
                                        enum side side, enum family family, enum rewrite usual)
{
    struct match match = {&ctx->flows.records[rx_packet->candidate / SIDES], side};

    if (likely(is_of_kind(match.flow, family, 0)))
        return try_flow(ctx, rx_packet, match, family, usual);
    if (side == ORIGINAL && match.flow->delivery == DELIVERY_DIRECT &&
        is_of_kind(match.flow, family, FLOW_ONE_WAY | (match.flow->flags & FLOW_VIA_SENDER)))
        return try_flow(ctx, rx_packet, match, family, REWRITE_DIRECT);
    return try_other_kinds(ctx, rx_packet, match, family);
}

static __rte_always_inline struct rx_packet *
run(struct worker_ctx *ctx, struct rx_packet *rx_packet, enum family family, enum rewrite usual)
{
    for (;; rx_packet++) {
        bool taken = false;

        if (likely(rx_packet->fastpath == FASTPATH_FLOW + family))
            taken = rx_packet->candidate % SIDES == ORIGINAL
                        ? forward(ctx, rx_packet, ORIGINAL, family, usual)
                        : forward(ctx, rx_packet, REPLY, family, usual);
        else if (rx_packet->fastpath == FASTPATH_STUB + family)
            taken = stub_fastpaths[family](ctx, rx_packet);
        if (unlikely(!taken))
            return rx_packet;
    }
}

#define RUN_TRANSLATED(ctx, at, family) run(ctx, at, family, REWRITE_SAME_FAMILY)
#define RUN_ROUTED(ctx, at, family) run(ctx, at, family, REWRITE_IF_ANY)

FASTPATH_RUNS(flow_fastpath_runs, RUN_TRANSLATED);
FASTPATH_RUNS(routed_flow_fastpath_runs, RUN_ROUTED);
