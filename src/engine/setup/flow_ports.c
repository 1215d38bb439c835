/* Keeps a flow to the ports that the routes and the rules give it. */
#include "flow_ports.h"

#include "weir/policy/classify.h"
#include "weir/policy/routes.h"

/* Whether a default route of the address's family leads through the port, in use or not. */
static bool is_uplink(const struct snapshot *snapshot, unsigned port, const struct addr *addr)
{
    struct addr any = addr_masked(addr, addr_family(addr) == IPV4 ? IPV4_MAPPED_BITS : 0);

    return snapshot_routes_back(snapshot, port, &any);
}

bool crosses_uplinks(const struct snapshot *snapshot, const struct addr *remote, unsigned port)
{
    const struct route *route = snapshot_route(snapshot, remote);

    return route && !addr_is_unset(&route->via) && is_uplink(snapshot, route->port, remote) &&
           is_uplink(snapshot, port, remote);
}

/* As a first packet. */
static bool passes_unchanged(const struct snapshot *snapshot, struct tuple tuple, unsigned port)
{
    struct verdict verdict;

    classify_first(snapshot, &tuple, port, &verdict);
    return verdict.refusal == DROP_NONE && tuple_equal(&verdict.to, &tuple) &&
           (verdict.action == ACTION_ROUTE || verdict.action == ACTION_FORWARD);
}

bool routed_replies_may_leave(const struct snapshot *snapshot, const struct tuple *original,
                              unsigned arrival, const struct route *back)
{
    const struct route *out = route_of_packet(snapshot, original);

    return crosses_uplinks(snapshot, &original->src, arrival) ||
           passes_unchanged(snapshot, *original, back->port) ||
           (out && passes_unchanged(snapshot, tuple_reversed(original), out->port));
}

bool flow_translates_nothing(const struct worker_ctx *ctx, const struct flow *flow)
{
    struct tuple original = ctx_tuple(ctx, flow, ORIGINAL), reply = ctx_tuple(ctx, flow, REPLY);

    return tuple_equal(&reply, (struct tuple[]){tuple_reversed(&original)});
}

bool flow_replies_stray(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct snapshot *snapshot = ctx->snapshot;

    if (!snapshot->firewall || flow->flags & FLOW_ONE_WAY)
        return false;

    const struct route *back = flow_egress(ctx, flow, REPLY).route;
    struct tuple original = ctx_tuple(ctx, flow, ORIGINAL);

    if (!back || back->port == flow->sender_port)
        return false;
    if (flow->id == ID_NONE && flow_translates_nothing(ctx, flow))
        return !routed_replies_may_leave(snapshot, &original, flow->sender_port, back);
    /* An inside client has only the default route left. */
    return flow->flags & FLOW_RPF << ORIGINAL && !prefix_written_length(&back->to) &&
           !snapshot_routes_back(snapshot, flow->sender_port, &original.src);
}

bool flow_lost_route(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    enum side far = side_other(side);
    struct addr end = flow_source(&ctx->flows, flow, far);

    if (!(flow->flags & FLOW_RPF << far) ||
        snapshot_routes_back(ctx->snapshot, flow_rpf_port(flow, far), &end))
        return false;

    const struct route *route = flow_egress(ctx, flow, side).route;

    return route && !prefix_written_length(&route->to);
}

enum drop flow_pin_client(const struct worker_ctx *ctx, struct flow *flow,
                          const struct firewall_rule *rule, const struct route *back)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct addr client = flow_source(&ctx->flows, flow, ORIGINAL);
    unsigned port = flow->sender_port;

    if (!back)
        return DROP_NONE;
    if (rule && rule->names_source && back->port != port &&
        !snapshot_routes_back(snapshot, port, &client) && !crosses_uplinks(snapshot, &client, port))
        return DROP_REVERSE_PATH;
    if (prefix_written_length(&back->to) && !is_uplink(snapshot, back->port, &client))
        flow_set_rpf_port(flow, ORIGINAL, port);
    return DROP_NONE;
}

void flow_pin_replies(const struct worker_ctx *ctx, struct flow *flow)
{
    if (flow->flags & (FLOW_RPF << REPLY | FLOW_ONE_WAY) || flow->from_host)
        return;
    if (ctx_target(ctx, flow->id)->translates_source && !flow->inbound)
        flow_set_rpf_port(flow, REPLY, flow->nat_out);
    else
        flow_set_rpf(ctx, flow, REPLY, (struct addr[]){flow_source(&ctx->flows, flow, REPLY)});
}
