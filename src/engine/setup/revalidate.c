/* Asks whether the snapshot would still give a flow what it has, and ends it if it must. */
#include "revalidate.h"

#include "weir/policy/port_blocks.h"

#include "backend_retry.h"
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/retired.h"
#include "engine/forward/forward.h"
#include "engine/nat/nat_ref.h"
#include "flow_firewall.h"
#include "flow_ports.h"
#include "flow_setup.h"

static enum validity valid_if(bool condition)
{
    return condition ? FLOW_VALID : FLOW_OUTDATED;
}

static bool is_of_pool(const struct worker_ctx *ctx, const struct pool *pool,
                       const struct tuple *outside)
{
    return pool_has(ctx->snapshot, pool, &outside->dst) &&
           pool_offers(ctx->snapshot, pool, &outside->dst, outside->protocol,
                       ntohs(outside->dst_port));
}

static enum validity of_service_flow(const struct worker_ctx *ctx, const struct flow *flow,
                                     const struct service *service)
{
    const struct service_options *options = &service->options;
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);
    struct tuple reply = ctx_tuple(ctx, flow, REPLY);

    if (service_screen(service, &client.src) != DROP_NONE)
        return FLOW_FORBIDDEN;
    if (snapshot_service(ctx->snapshot, &client) != service ||
        (options->one_packet && flow->protocol == IPPROTO_UDP && !flow->one_packet) ||
        (flow->flags & FLOW_VIA_SENDER && options->reply_via != REPLY_VIA_SENDER))
        return FLOW_OUTDATED;
    if (options->mode == MODE_FULLNAT)
        return valid_if(is_of_pool(ctx, service->pool, &reply));
    if (options->mode == MODE_DNAT)
        return valid_if(addr_equal(&reply.dst, &client.src) !=
                        (options->hairpin && !flow->from_host &&
                         snapshot_answers_bypass(ctx->snapshot, &client.src, &reply.src)));
    return valid_if(options->mode != MODE_GUE || ntohs(reply.src_port) == options->gue_port);
}

/* Whether the rule would give the flow this public endpoint, or let it in from outside. */
static bool suits_rule(const struct worker_ctx *ctx, const struct flow *flow,
                       const struct nat_rule *rule, const struct tuple *inside,
                       const struct tuple *outside)
{
    bool mapped = rule->options.mapping == MAPPING_ENDPOINT_INDEPENDENT;
    struct tuple forwarded = *outside;

    if (flow->inbound && flow->state == STATE_UDP_UNANSWERED &&
        rule->options.filtering != FILTERING_ENDPOINT_INDEPENDENT)
        return false;
    if (snat_forwarded_port(ctx->snapshot, rule, inside, &forwarded) &&
        (!flow->displaced || tuple_equal(&forwarded, outside)))
        return tuple_equal(&forwarded, outside);
    if (pool_deterministic(rule->pool) &&
        !pool_block_at(rule->pool, &inside->src, &outside->dst, ntohs(outside->dst_port),
                       &(struct port_block){0}))
        return false;
    return is_of_pool(ctx, rule->pool, outside) &&
           (mapped ? flow->ref_kind == REF_MAPPING : flow->pool != ID_NONE);
}

/* Without a log to say otherwise, a deterministic rule would blame its traffic on another host. */
static bool is_misnamed(const struct snapshot *snapshot, const struct tuple *inside,
                        const struct tuple *outside)
{
    return snapshot->features & FEATURE_BLOCKS &&
           snapshot_misnames(snapshot, &inside->src, &outside->dst, ntohs(outside->dst_port));
}

static enum validity of_rule_flow(const struct worker_ctx *ctx, const struct flow *flow,
                                  const struct target *target)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct tuple inside = flow_inside(ctx, flow), outside = flow_outside(ctx, flow);
    bool hairpin = snapshot_owns(snapshot, &outside.src);
    struct tuple routed = {inside.src, outside.src, inside.src_port, outside.src_port,
                           inside.protocol};
    const struct route *route =
        hairpin ? NULL : route_by_port(snapshot, &routed, flow->nat_out, PORT_OF_ADDRESS);
    enum side inner = flow->inbound ? REPLY : ORIGINAL;
    unsigned in = flow->flags & FLOW_RPF << inner ? flow_rpf_port(flow, inner) : PORT_NONE;
    /* With no route nothing leaves, and the route may come back. */
    unsigned out = route ? route->port : flow->nat_out;
    struct nat_match match = snat_match(ctx->snapshot, &inside, &outside.src, in, out);

    if (match.outsider || is_misnamed(snapshot, &inside, &outside))
        return FLOW_FORBIDDEN;
    if (hairpin && snapshot_service(snapshot, &inside))
        return FLOW_OUTDATED;
    if (match.rule && !match.rule->options.nat64 && out == flow->nat_out &&
        static_rule_leaving(ctx->snapshot, &inside.src, out))
        return FLOW_OUTDATED;
    if (!(match.rule && pool_has(snapshot, match.rule->pool, &outside.dst)) && out != flow->nat_out)
        return FLOW_STRANDED;
    /* It is on a standby, and a better uplink answers. */
    if (route && !route_may_use(snapshot, &routed, out))
        return FLOW_OUTDATED;
    return valid_if(match.rule && match.rule == target->rule &&
                    suits_rule(ctx, flow, match.rule, &inside, &outside));
}

/* The host's, a routed one, static NAT's, or a connection whose owner went during a restart. */
static enum validity of_unowned_flow(const struct worker_ctx *ctx, const struct flow *flow)
{
    struct tuple original = ctx_tuple(ctx, flow, ORIGINAL);
    struct tuple reply = ctx_tuple(ctx, flow, REPLY);

    return valid_if(flow->from_host || flow_translates_nothing(ctx, flow) ||
                    static_rule_maps(ctx->snapshot, &original.dst, &reply.src) ||
                    static_rule_maps(ctx->snapshot, &reply.dst, &original.src));
}

/* Its backend has left the file. The service may have moved, or another may have its address. */
static bool successor_refuses(const struct worker_ctx *ctx, const struct flow *flow,
                              const struct target *target)
{
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);
    const struct service *service = target->successor_id == ID_NONE
                                        ? snapshot_service(ctx->snapshot, &client)
                                        : ctx_target(ctx, target->successor_id)->service;

    return service && service_screen(service, &client.src) != DROP_NONE;
}

static enum validity of_translation(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct target *target = ctx_target(ctx, flow->id);
    enum teardown teardown = teardown_for(ctx_status(ctx, flow->id)->teardown, flow->protocol);

    if (teardown == TEARDOWN_NOW)
        return FLOW_FORBIDDEN;
    if (target->translates_source)
        return of_rule_flow(ctx, flow, target);
    if (!target->backend && successor_refuses(ctx, flow, target))
        return FLOW_FORBIDDEN;
    /* Of a removed backend's flows, only TCP is watched. */
    if (teardown == TEARDOWN_GRACEFUL ||
        (teardown == TEARDOWN_IF_SILENT && !target->backend && flow->protocol != IPPROTO_TCP))
        return FLOW_OUTDATED;
    if (target->backend)
        return of_service_flow(ctx, flow, target->service);
    return flow->id == ID_NONE ? of_unowned_flow(ctx, flow) : FLOW_VALID;
}

/* Its client was believed, or answered, on a VLAN that has been removed. */
static bool has_lost_its_port(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (flow->from_host || flow->flags & (FLOW_VIA_SENDER | FLOW_RPF << ORIGINAL)) &&
           flow->sender_port < ctx->snapshot->port_count &&
           port_is_vacant(ctx_port(ctx, flow->sender_port));
}

enum validity flow_validity(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (has_lost_its_port(ctx, flow))
        return FLOW_FORBIDDEN;

    enum validity translation = of_translation(ctx, flow), filter = firewall_validity(ctx, flow);

    return RTE_MAX(translation, filter);
}

/* The remote end is not told: that RST too would leave from the wrong address. */
static void end_stranded(struct worker_ctx *ctx, struct flow *flow)
{
    firewall_reset(ctx, flow, flow->inbound ? REPLY : ORIGINAL);
    flow_evict(ctx, flow);
}

static bool meets_static_rule(const struct worker_ctx *ctx, const struct flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct tuple tuple = ctx_tuple(ctx, flow, side);

        if (static_rule_inside(ctx->snapshot, &tuple.src) ||
            static_rule_outside(ctx->snapshot, &tuple.dst))
            return true;
    }
    return false;
}

bool flow_revalidate(struct worker_ctx *ctx, struct flow *flow)
{
    const struct target *target = ctx_target(ctx, flow->id);
    enum validity validity = flow_validity(ctx, flow);
    bool ends = validity_ends(validity, flow), judges = sync_judges_teardown(ctx, flow);

    firewall_bar_lost_routes(ctx, flow);
    if (ends && flow->state == STATE_TCP_CONNECTING &&
        ctx_status(ctx, flow->id)->teardown == TEARDOWN_NOW)
        backend_pass_over(ctx, flow, CONNECT_SILENT);
    else if (ends && judges && ctx_status(ctx, flow->id)->teardown == TEARDOWN_NOW &&
             !(flow->flags & FLOW_ONE_WAY) && client_will_repeat_syn(ctx, flow))
        flow_cut_short(ctx, flow);
    else if (ends && judges && validity == FLOW_STRANDED)
        end_stranded(ctx, flow);
    else if (ends && judges)
        firewall_abort(ctx, flow);
    else if (ends && flow->protocol != IPPROTO_TCP)
        flow_end(ctx, flow);
    if (!(flow->flags & FLOW_LIVE))
        return false;
    retired_review(ctx, flow);
    if (ctx->snapshot->firewall)
        flow_pin_replies(ctx, flow);
    if ((validity == FLOW_OUTDATED ||
         (flow->id == ID_NONE && flow->imported && !flow->from_host)) &&
        meets_static_rule(ctx, flow))
        __atomic_store_n(&ctx->review->has_older_flows, true, __ATOMIC_RELEASE);
    if (target->rule && validity == FLOW_VALID)
        flow->nat_out = target->rule->options.out;
    if (target->rule && !flow->ref_kind && rule_limits_hosts(target->rule))
        nat_ref_count_late(ctx, flow);
    if (target->rule && flow->ref_kind == REF_MAPPING && !flow->nat.permitted &&
        target->rule->options.filtering == FILTERING_ADDRESS_DEPENDENT)
        nat_ref_permit_late(ctx, flow);
    return true;
}

void review_note_progress(struct worker_ctx *ctx)
{
    __atomic_store_n(&ctx->review->done_serial,
                     ctx->review->left ? 0 : ctx->snapshot->routing_serial, __ATOMIC_RELEASE);
}

void flows_review(struct worker_ctx *ctx)
{
    enum { AGAIN_MS = 60000 };

    ctx->review->left = ctx->flows.extent;
    ctx->review->extent = ctx->flows.extent;
    review_note_progress(ctx);
    __atomic_store_n(&ctx->review->has_older_flows, false, __ATOMIC_RELEASE);
    ctx->review->again_ms = ctx->now_ms + AGAIN_MS;
}
