/* The next hop of each side of a flow. */
#include "forward.h"
#include "unanswered.h"

static __rte_always_inline void find_egress(const struct snapshot *snapshot,
                                            const struct flow_table *table, const struct flow *flow,
                                            enum side side, struct egress *egress)
{
    bool direct =
        side == ORIGINAL && flow->flags & FLOW_ONE_WAY && flow->delivery == DELIVERY_DIRECT;

    *egress = (struct egress){.dst = flow_source(table, flow, side_other(side))};
    if (side == REPLY && (flow->from_host || flow->flags & FLOW_VIA_SENDER)) {
        if (flow->sender_port < snapshot->port_count)
            egress->kind = flow->from_host ? EGRESS_HOST : EGRESS_SENDER;
    } else if (!direct && snapshot_owns(snapshot, &egress->dst)) {
        egress->kind = EGRESS_LOOP;
    } else {
        egress->route = snapshot_route(snapshot, &egress->dst);
    }
    /* A router would send the packet straight back to the service's address. */
    if (direct && egress->route && !addr_is_unset(&egress->route->via))
        egress->route = NULL;
}

struct egress flow_egress(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    struct egress egress;

    find_egress(ctx->snapshot, &ctx->flows, flow, side, &egress);
    return egress;
}

__attribute__((flatten)) struct nexthop_result hop_find_for(struct worker_ctx *ctx,
                                                            const struct flow_table *table,
                                                            const struct flow *flow, enum side side)
{
    struct egress egress;

    find_egress(ctx->snapshot, table, flow, side, &egress);
    if (egress.kind == EGRESS_ROUTE)
        return hop_by_route(ctx, egress.route, &egress.dst);
    return (struct nexthop_result){egress.kind == EGRESS_LOOP ? &ctx->hops->loop
                                   : egress.kind == EGRESS_HOST
                                       ? hop_to_host(ctx, flow->sender_port)
                                       : hop_remember_sender(ctx, flow->sender_port, &flow->sender),
                                   DROP_NONE};
}

struct nexthop_result hop_of_flow(struct worker_ctx *ctx, struct flow *flow, enum side side)
{
    struct hop *hop = hop_at(ctx->hops, flow->hops[side]);

    if (hop->ref == flow->hops[side] && !hop_is_unresolved(hop))
        return (struct nexthop_result){hop, DROP_NONE};

    struct nexthop_result via = hop_find_for(ctx, &ctx->flows, flow, side);
    /* Without a hop, a side's packets keep to the slow path, where they are seen. */
    bool must_be_seen = flow->ref_state == REF_IDLE || flow_is_stale(ctx, flow, side) ||
                        (flow_is_watched(ctx, flow) && unanswered_needs_packets(ctx, flow, side));

    /* Nor may a stub's worker, which can learn the MAC first, overtake what waits here for it. */
    flow->hops[side] = via.hop && !must_be_seen && !hop_is_unresolved(via.hop) ? via.hop->ref : 0;
    return via;
}

void flow_move_sender(struct flow *flow, const struct packet *packet)
{
    /* First, so that the worker with the stub keeps no hop that it has made of half a MAC. */
    flow->hops[REPLY] = 0;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    flow->sender = packet_ethernet(packet)->src;
    flow->sender_port = packet_meta(packet->mbuf)->port;
}
