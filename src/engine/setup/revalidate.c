#include "revalidate.h"

#include "engine/balance/service.h"
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/retired.h"
#include "engine/forward/stateless.h"
#include "engine/nat/lease.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/synproxy.h"
#include "engine/tcp/tcp.h"
#include "steps.h"

static enum validity valid_if(bool condition)
{
    return condition ? FLOW_VALID : FLOW_OUTDATED;
}

static bool is_of_pool(const struct engine *engine, const struct pool *pool,
                       const struct tuple *outside)
{
    return pool_has(engine->snapshot, pool, &outside->dst) &&
           pool_offers(engine->snapshot, pool, &outside->dst, outside->protocol,
                       ntohs(outside->dst_port));
}

static enum validity of_service_flow(const struct engine *engine, const struct flow *flow,
                                     const struct service *service)
{
    const struct service_options *options = &service->options;
    struct tuple client = engine_tuple(engine, flow, ORIGINAL);
    struct tuple reply = engine_tuple(engine, flow, REPLY);

    if (service_screen(service, &client.src) != DROP_NONE)
        return FLOW_FORBIDDEN;
    if ((options->one_packet && !flow->one_packet) ||
        (flow->flags & FLOW_VIA_SENDER && options->reply_via != REPLY_VIA_SENDER))
        return FLOW_OUTDATED;
    if (options->mode == MODE_FULLNAT)
        return valid_if(is_of_pool(engine, service->pool, &reply));
    if (options->mode == MODE_DNAT)
        return valid_if(addr_equal(&reply.dst, &client.src) !=
                        (options->hairpin && !flow->from_host &&
                         shares_subnet(engine, &client.src, &reply.src)));
    return valid_if(options->mode != MODE_GUE || ntohs(reply.src_port) == options->gue_port);
}

/* Whether the rule would give the flow this public endpoint, or let it in from outside. */
static bool suits_rule(const struct engine *engine, const struct flow *flow,
                       const struct nat_rule *rule, const struct tuple *inside,
                       const struct tuple *outside)
{
    bool mapped = rule->options.mapping == MAPPING_ENDPOINT_INDEPENDENT;
    struct tuple forwarded = *outside;

    if (flow->inbound && flow->state == STATE_UDP_UNANSWERED &&
        rule->options.filtering != FILTERING_ENDPOINT_INDEPENDENT)
        return false;
    if (snat_forwarded_port(engine, rule, inside, &forwarded) &&
        (!flow->displaced || tuple_equal(&forwarded, outside)))
        return tuple_equal(&forwarded, outside);
    return is_of_pool(engine, rule->pool, outside) &&
           (mapped ? flow->lease_kind == LEASE_MAPPING : flow->pool != ID_NONE);
}

/* A service comes before any rule. */
static const struct service *service_for(const struct snapshot *snapshot, const struct tuple *tuple)
{
    const struct site *site = snapshot_site(snapshot, &tuple->dst);

    return site ? site_service(site, tuple->protocol, ntohs(tuple->dst_port)) : NULL;
}

static enum validity of_rule_flow(const struct engine *engine, const struct flow *flow,
                                  const struct target *target)
{
    const struct snapshot *snapshot = engine->snapshot;
    struct tuple inside = flow_inside(engine, flow), outside = flow_outside(engine, flow);
    bool hairpin = snapshot_owns(snapshot, &outside.src);
    const struct route *route = hairpin ? NULL : snapshot_route(snapshot, &outside.src);
    enum side inner = flow->inbound ? REPLY : ORIGINAL;
    unsigned in = flow->flags & FLOW_GUARDED << inner ? flow_guarded_port(flow, inner) : PORT_NONE;
    /* With no route nothing leaves, and the route may come back. */
    unsigned out = route ? route->port : flow->nat_out;
    struct nat_match match = snat_match(engine, &inside, &outside.src, in, out);

    if (match.outsider)
        return FLOW_FORBIDDEN;
    if (hairpin && service_for(snapshot, &inside))
        return FLOW_OUTDATED;
    if (match.rule && !match.rule->options.nat64 && out == flow->nat_out &&
        stateless_covers_way(engine, &inside.src, out))
        return FLOW_OUTDATED;
    if (!(match.rule && pool_has(snapshot, match.rule->pool, &outside.dst)) && out != flow->nat_out)
        return FLOW_STRANDED;
    return valid_if(match.rule && match.rule == target->rule &&
                    suits_rule(engine, flow, match.rule, &inside, &outside));
}

/* The host's, one that static NAT needed, or a connection whose owner went during a restart. */
static enum validity of_unowned_flow(const struct engine *engine, const struct flow *flow)
{
    struct tuple original = engine_tuple(engine, flow, ORIGINAL);
    struct tuple reply = engine_tuple(engine, flow, REPLY);

    return valid_if(flow->from_host || stateless_maps(engine, &original.dst, &reply.src) ||
                    stateless_maps(engine, &reply.dst, &original.src));
}

/* Its backend has left the file. The service may have moved, or another may have its address. */
static bool successor_refuses(const struct engine *engine, const struct flow *flow,
                              const struct target *target)
{
    struct tuple client = engine_tuple(engine, flow, ORIGINAL);
    const struct service *service = target->successor_id == ID_NONE
                                        ? service_for(engine->snapshot, &client)
                                        : engine_target(engine, target->successor_id)->service;

    return service && service_screen(service, &client.src) != DROP_NONE;
}

enum validity flow_validity(const struct engine *engine, const struct flow *flow)
{
    const struct target *target = engine_target(engine, flow->id);

    if (engine_status(engine, flow->id)->fate == FATE_END)
        return FLOW_FORBIDDEN;
    if (target->translates_source)
        return of_rule_flow(engine, flow, target);
    if (!target->backend && successor_refuses(engine, flow, target))
        return FLOW_FORBIDDEN;
    if (engine_status(engine, flow->id)->fate == FATE_FINISH)
        return FLOW_OUTDATED;
    if (target->backend)
        return of_service_flow(engine, flow, target->service);
    return flow->id == ID_NONE ? of_unowned_flow(engine, flow) : FLOW_VALID;
}

/* The remote end is not told: that RST too would leave from the wrong address. */
static void end_stranded(struct engine *engine, struct flow *flow)
{
    if (flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED)
        tcp_reset(engine, flow, flow->inbound ? REPLY : ORIGINAL);
    flow_evict(engine, flow);
}

static bool meets_static_rule(const struct engine *engine, const struct flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct tuple tuple = engine_tuple(engine, flow, side);

        if (stateless_covers(engine, &tuple.src) ||
            prefix_table_find(engine->snapshot->static_outside_table, &tuple.dst) != PREFIX_NONE)
            return true;
    }
    return false;
}

bool flow_revalidate(struct engine *engine, struct flow *flow)
{
    const struct target *target = engine_target(engine, flow->id);
    enum validity validity = flow_validity(engine, flow);
    bool ends = validity_ends(validity, flow), judges = sync_judges_fate(engine, flow);

    if (ends && flow->state == STATE_TCP_CONNECTING &&
        engine_status(engine, flow->id)->fate == FATE_END)
        synproxy_pass_over(engine, flow);
    else if (ends && judges && validity == FLOW_STRANDED)
        end_stranded(engine, flow);
    else if (ends && judges)
        flow_abort(engine, flow);
    else if (ends && flow->protocol != IPPROTO_TCP)
        flow_end(engine, flow);
    if (!(flow->flags & FLOW_LIVE))
        return false;
    retired_review(engine, flow);
    if ((validity == FLOW_OUTDATED ||
         (flow->id == ID_NONE && flow->imported && !flow->from_host)) &&
        meets_static_rule(engine, flow))
        __atomic_store_n(&engine->has_older_flows, true, __ATOMIC_RELEASE);
    if (target->rule && validity == FLOW_VALID)
        flow->nat_out = target->rule->options.out;
    if (target->rule && !flow->lease_kind && rule_limits_hosts(target->rule))
        lease_count_late(engine, flow);
    if (target->rule && flow->lease_kind == LEASE_MAPPING && !flow->nat.permitted &&
        target->rule->options.filtering == FILTERING_ADDRESS_DEPENDENT)
        lease_permit_late(engine, flow);
    return true;
}

bool older_flows_have_gone(const struct engine *engine)
{
    for (unsigned worker = 0; worker < engine->workers; worker++) {
        const struct engine *other = engine->all_engines[worker];

        /* Twice, since a review that starts in between takes its finding back. */
        if (!engine_has_reviewed(other, engine->snapshot) ||
            __atomic_load_n(&other->has_older_flows, __ATOMIC_ACQUIRE) ||
            !engine_has_reviewed(other, engine->snapshot))
            return false;
    }
    return true;
}
