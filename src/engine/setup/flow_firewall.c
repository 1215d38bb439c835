/* Asks the firewall about a flow: as it opens, after a change, and for a packet that turned back.
 */
#include "flow_firewall.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/copies.h"
#include "engine/forward/forward.h"
#include "engine/tcp/tcp.h"
#include "flow_ports.h"

static struct initiator client_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (struct initiator){flow_source(&ctx->flows, flow, ORIGINAL), flow->sender_port};
}

/* The host's, or one whose client was translated before it turned back. */
static bool is_from_weir(const struct worker_ctx *ctx, const struct flow *flow,
                         const struct initiator *client)
{
    return flow->from_host || snapshot_owns(ctx->snapshot, &client->addr);
}

static const struct firewall_rule *match(const struct worker_ctx *ctx, const struct flow *flow,
                                         enum side side, const struct initiator *client,
                                         const struct egress *egress)
{
    if (!egress->route)
        return NULL;

    bool nat64 = flow_crosses_families(flow) && flow_family(flow, side) == IPV6 &&
                 ctx_target(ctx, flow->id)->translates_source;
    be16 port = flow->flags & FLOW_ONE_WAY ? flow->tuples[side].dst_port
                                           : flow->tuples[side_other(side)].src_port;

    return firewall_match(
        ctx->snapshot->firewall,
        &(struct crossing){
            client->port, egress->route->port, &client->addr, &egress->dst, flow->protocol, port,
            nat64 ? &ctx->flows.wide[flow_number(&ctx->flows, flow)][side].dst : NULL});
}

const struct firewall_rule *firewall_rule_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    struct initiator client = client_of(ctx, flow);

    if (!ctx->snapshot->firewall || is_from_weir(ctx, flow, &client))
        return NULL;
    return match(ctx, flow, ORIGINAL, &client, (struct egress[]){flow_egress(ctx, flow, ORIGINAL)});
}

/* The flow has the client, and the reply has brought its server along. */
static const struct firewall_rule *
match_reply(const struct worker_ctx *ctx, const struct flow *flow, const struct hairpin *hairpin)
{
    struct initiator client = client_of(ctx, flow);
    const struct route *route = snapshot_route(ctx->snapshot, &hairpin->sender.addr);

    if (!route || is_from_weir(ctx, flow, &client))
        return NULL;
    return firewall_match(ctx->snapshot->firewall,
                          &(struct crossing){client.port, route->port, &client.addr,
                                             &hairpin->sender.addr, flow->protocol,
                                             .port = hairpin->src_port});
}

const struct firewall_rule *firewall_rule_of_hairpin(const struct worker_ctx *ctx,
                                                     const struct flow *flow, enum side side,
                                                     const struct hairpin *hairpin)
{
    if (!ctx->snapshot->firewall)
        return NULL;
    if (hairpin_is_reply(hairpin, side))
        return match_reply(ctx, flow, hairpin);
    return match(ctx, flow, side, &hairpin->sender,
                 (struct egress[]){flow_egress(ctx, flow, side)});
}

static enum drop judge_destination(struct worker_ctx *ctx, struct flow *flow,
                                   const struct initiator *client)
{
    struct egress egress = flow_egress(ctx, flow, ORIGINAL);
    const struct firewall_rule *rule = match(ctx, flow, ORIGINAL, client, &egress);

    /* A route that came later would carry a flow that no rule has seen. */
    if (egress.kind == EGRESS_ROUTE && !egress.route)
        return DROP_NO_ROUTE;
    if (rule && rule->allows && rule->names_source &&
        flow_pin_client(ctx, flow, rule, snapshot_route(ctx->snapshot, &client->addr)) != DROP_NONE)
        return DROP_REVERSE_PATH;
    if (egress.route && !(flow->flags & (FLOW_RPF << REPLY | FLOW_ONE_WAY)))
        flow_set_rpf_port(flow, REPLY, egress.route->port);
    else
        flow_pin_replies(ctx, flow);
    return flow->retries && !firewall_denies(rule) ? DROP_NONE : firewall_count(ctx, rule);
}

__attribute__((flatten)) enum drop firewall_judge_steps(struct worker_ctx *ctx, struct flow *flow,
                                                        enum drop verdict)
{
    const struct target *target = ctx_target(ctx, flow->id);
    struct initiator client = client_of(ctx, flow);

    if (flow->imported || !(target->parent_id || target->service || flow->inbound) ||
        is_from_weir(ctx, flow, &client)) {
        if (verdict == DROP_NONE)
            flow_pin_replies(ctx, flow);
        return verdict;
    }
    if (verdict == DROP_NONE)
        return judge_destination(ctx, flow, &client);

    /* That refusal is answered, which would show a denied client the service. */
    const struct firewall_rule *rule =
        verdict == DROP_NO_BACKEND && target->service
            ? firewall_bars_service(ctx->snapshot, target->service, client, flow->protocol,
                                    flow->tuples[ORIGINAL].dst_port)
            : NULL;

    return rule ? firewall_count(ctx, rule) : verdict;
}

/* Or would refuse it, for want of a translation. */
static bool nat_claims(const struct verdict *verdict, const struct tuple *tuple)
{
    return verdict->action == ACTION_SNAT || (verdict->route && !tuple_equal(&verdict->to, tuple));
}

/* A flow keeps its gateway, so it may leave by another port than a new one would. */
static bool keeps_port_without_rule(const struct worker_ctx *ctx, const struct flow *flow,
                                    const struct verdict *verdict)
{
    const struct route *route = flow_egress(ctx, flow, ORIGINAL).route;

    return route && verdict->route && route->port != verdict->route->port && !verdict->protect &&
           !ctx_port(ctx, flow->sender_port)->forwards_to[route->port] &&
           !firewall_rule_of(ctx, flow);
}

/* By what would become of its first packet now. */
static enum validity of_unowned_flow(const struct worker_ctx *ctx, const struct flow *flow)
{
    struct tuple tuple = ctx_tuple(ctx, flow, ORIGINAL);
    struct verdict verdict;

    if (flow->sender_port >= ctx->snapshot->port_count)
        return flow_translates_nothing(ctx, flow) ? FLOW_FORBIDDEN : FLOW_OUTDATED;
    classify_first(ctx->snapshot, &tuple, flow->sender_port, &verdict);
    if (!flow_translates_nothing(ctx, flow))
        return verdict.action == ACTION_STATIC ? FLOW_OUTDATED : FLOW_VALID;
    /* With no route nothing leaves, and the route may come back. */
    if (verdict.action == ACTION_FORWARD && !verdict.route)
        return FLOW_VALID;
    if (nat_claims(&verdict, &tuple))
        return FLOW_STRANDED;
    if (verdict.refusal == DROP_NO_RULE || keeps_port_without_rule(ctx, flow, &verdict))
        return FLOW_FORBIDDEN;
    return verdict.action == ACTION_ROUTE && tuple_equal(&verdict.to, &tuple) ? FLOW_VALID
                                                                              : FLOW_OUTDATED;
}

bool firewall_denies_reverse(const struct worker_ctx *ctx, struct tuple tuple,
                             const struct route *route)
{
    struct tuple reverse = tuple_reversed(&tuple);
    struct verdict verdict;

    if (!ctx->snapshot->firewall || !route)
        return false;
    classify_first(ctx->snapshot, &reverse, route->port, &verdict);
    return verdict.refusal == DROP_FIREWALL;
}

static enum validity of_requests(const struct worker_ctx *ctx, const struct flow *flow)
{
    bool denied = firewall_denies(firewall_rule_of(ctx, flow)) ||
                  (tcp_was_picked_up(flow) &&
                   firewall_denies_reverse(ctx, ctx_tuple(ctx, flow, ORIGINAL),
                                           flow_egress(ctx, flow, ORIGINAL).route));
    enum validity routed =
        flow->id == ID_NONE && !is_from_weir(ctx, flow, (struct initiator[]){client_of(ctx, flow)})
            ? of_unowned_flow(ctx, flow)
            : FLOW_VALID;

    return denied && routed < FLOW_FORBIDDEN ? FLOW_FORBIDDEN : routed;
}

static enum validity of_side(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    if (side == ORIGINAL)
        return of_requests(ctx, flow);
    return flow_replies_stray(ctx, flow) ? FLOW_FORBIDDEN : FLOW_VALID;
}

/* A route that the file has lost is gone on purpose, but a learned one may be back in a moment. */
static bool may_wait_for_route(const struct worker_ctx *ctx, const struct flow *flow,
                               enum side side)
{
    return ctx->snapshot->learned && flow_lost_route(ctx, flow, side);
}

enum validity firewall_validity(const struct worker_ctx *ctx, const struct flow *flow)
{
    enum validity worst = FLOW_VALID;

    for (enum side side = ORIGINAL; side < SIDES; side++) {
        enum validity validity = of_side(ctx, flow, side);

        if (validity < FLOW_FORBIDDEN || !may_wait_for_route(ctx, flow, side))
            worst = RTE_MAX(worst, validity);
    }
    return worst;
}

void firewall_bar_lost_routes(const struct worker_ctx *ctx, struct flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct addr far = flow_source(&ctx->flows, flow, side_other(side));

        if (flow_lost_route(ctx, flow, side) &&
            (snapshot_is_inside(ctx->snapshot, &far) || of_side(ctx, flow, side) >= FLOW_FORBIDDEN))
            flow->hops[side] = HOP_BARRED;
        else if (flow->hops[side] == HOP_BARRED)
            flow->hops[side] = 0;
    }
}

/* A flow that a rule now denies is reset where it has been going, but by no new way. */
static bool may_reset_server(const struct worker_ctx *ctx, const struct flow *flow)
{
    enum validity requests = of_requests(ctx, flow);
    const struct route *route = flow_egress(ctx, flow, ORIGINAL).route;

    if (requests != FLOW_FORBIDDEN)
        return requests != FLOW_STRANDED;
    return !route || !(flow->flags & FLOW_RPF << REPLY) ||
           route->port == flow_rpf_port(flow, REPLY);
}

void firewall_reset(struct worker_ctx *ctx, struct flow *flow, enum side end)
{
    if (flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED &&
        (end == REPLY ? may_reset_server(ctx, flow) : !flow_replies_stray(ctx, flow)))
        tcp_reset(ctx, flow, end);
}

void firewall_abort(struct worker_ctx *ctx, struct flow *flow)
{
    firewall_reset(ctx, flow, ORIGINAL);
    firewall_reset(ctx, flow, REPLY);
    flow_cut_short(ctx, flow);
}

/* No record has both of a hairpin's real ends, so a reload reaches it by its packets. */
static enum drop screen_hairpin(struct worker_ctx *ctx, struct flow *flow, enum side side,
                                struct hairpin *hairpin)
{
    const struct firewall_rule *rule = firewall_rule_of_hairpin(ctx, flow, side, hairpin);
    bool opens = hairpin->opens;

    hairpin->opens = false;
    ctx->firewall.traced = firewall_rule_id(rule);
    if (!firewall_denies(rule))
        return opens ? firewall_count(ctx, rule) : DROP_NONE;
    if (side == ORIGINAL || hairpin_is_reply(hairpin, side))
        (opens && !(flow->flags & FLOW_PROXIED) ? flow_end : flow_abort)(ctx, flow);
    return firewall_count(ctx, rule);
}

/* A copy is kept whatever this node's rules say, since they may be about to change too. */
static bool may_be_unjudged(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    return (flow->imported || flow_is_copy(ctx, flow)) &&
           hop_at(ctx->hops, flow->hops[side])->ref != flow->hops[side];
}

enum drop firewall_screen(struct worker_ctx *ctx, struct flow *flow, enum side side,
                          const struct packet *packet)
{
    struct hairpin *hairpin = hairpin_of(packet->mbuf);

    if (flow->flags & FLOW_PENDING)
        return DROP_NONE;
    if (hairpin)
        return screen_hairpin(ctx, flow, side, hairpin);
    if (ctx->observer)
        ctx->firewall.traced = firewall_rule_id(firewall_rule_of(ctx, flow));
    if (!may_be_unjudged(ctx, flow, side))
        return DROP_NONE;
    firewall_bar_lost_routes(ctx, flow);
    if (firewall_validity(ctx, flow) < FLOW_FORBIDDEN)
        return DROP_NONE;

    const struct firewall_rule *rule = firewall_rule_of(ctx, flow);

    firewall_abort(ctx, flow);
    return firewall_denies(rule) ? firewall_count(ctx, rule) : DROP_NO_RULE;
}
