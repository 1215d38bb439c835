/* The next hop of each side of a flow. */
#include "weir/policy/routes.h"

#include "forward.h"
#include "unanswered.h"

/* A public address and the host's belong to their port. A reply goes back the way that it came. */
static void bind_to_port(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                         struct route_key *key)
{
    const struct address_entry *own =
        flow->from_host ? snapshot_address(ctx->snapshot, &key->leaves_as) : NULL;

    if (ctx_target(ctx, flow->id)->translates_source && side != flow_far_side(flow))
        key->port = flow->nat_out;
    else if (own)
        key->port = own->port;
    if (key->port != PORT_NONE) {
        key->bond = PORT_OF_ADDRESS;
    } else if (side == REPLY) {
        key->port = flow->sender_port;
        key->bond = PORT_OF_ARRIVAL;
    }
}

static __rte_noinline const struct route *choose_route(const struct worker_ctx *ctx,
                                                       struct flow_home home,
                                                       const struct flow *flow, enum side side)
{
    struct tuple in = flow_tuple(home.flows, flow, side);
    struct tuple back = flow_tuple(home.flows, flow, side_other(side));
    const struct hop *last = hop_at(home.hops, flow->hops[side]);
    struct link_address gateway = {last->key.addr, hop_port(last)};
    struct route_key key = {
        .tuple = {in.src, back.src, in.src_port, back.src_port, in.protocol},
        .leaves_as = back.dst,
        .port = PORT_NONE,
        .gateway = flow->hops[side] > HOP_BARRED ? &gateway : NULL,
    };

    bind_to_port(ctx, flow, side, &key);
    return route_choose(ctx->snapshot, &key);
}

static __rte_always_inline void find_egress(const struct worker_ctx *ctx, struct flow_home home,
                                            const struct flow *flow, enum side side,
                                            struct egress *egress)
{
    const struct snapshot *snapshot = ctx->snapshot;
    bool direct =
        side == ORIGINAL && flow->flags & FLOW_ONE_WAY && flow->delivery == DELIVERY_DIRECT;

    *egress = (struct egress){.dst = flow_source(home.flows, flow, side_other(side))};
    if (side == REPLY && (flow->from_host || flow->flags & FLOW_VIA_SENDER)) {
        if (ctx_has_port(ctx, flow->sender_port))
            egress->kind = flow->from_host ? EGRESS_HOST : EGRESS_SENDER;
    } else if (!direct && snapshot_owns(snapshot, &egress->dst)) {
        egress->kind = EGRESS_LOOP;
    } else {
        egress->route = snapshot_fixed_route(snapshot, &egress->dst);
        if (!egress->route && snapshot->routes_vary)
            egress->route = choose_route(ctx, home, flow, side);
    }
    /* A router would send the packet straight back to the service's address. */
    if (direct && egress->route && !addr_is_unset(&egress->route->via))
        egress->route = NULL;
}

void flow_find_egress(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      struct egress *egress)
{
    find_egress(ctx, (struct flow_home){&ctx->flows, ctx->hops}, flow, side, egress);
}

__attribute__((flatten)) struct nexthop_result
hop_find_for(struct worker_ctx *ctx, struct flow_home home, const struct flow *flow, enum side side)
{
    struct egress egress;

    find_egress(ctx, home, flow, side, &egress);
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
    if (unlikely(flow->hops[side] == HOP_BARRED))
        return (struct nexthop_result){NULL, DROP_NO_ROUTE};

    struct nexthop_result via =
        hop_find_for(ctx, (struct flow_home){&ctx->flows, ctx->hops}, flow, side);
    /* Without a hop, a side's packets keep to the slow path, where they are seen. */
    bool must_be_seen = flow->ref_state == REF_IDLE || flow_is_stale(ctx, flow, side) ||
                        (flow_is_watched(ctx, flow) && unanswered_needs_packets(ctx, flow, side));

    /* Nor may a stub's worker, which can learn the MAC first, overtake what waits here for it. */
    if (via.hop && !must_be_seen && !hop_is_unresolved(via.hop))
        flow->hops[side] = via.hop->ref;
    else
        flow->hops[side] = hop_ref_forgotten(via.hop ? via.hop->ref : 0);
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
