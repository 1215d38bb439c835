/* A rule's flow asks in turn for its host's address, then its mapping or quota, then its tuple. */
#include "weir/net/rewrite.h"

#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "engine/nat/lease.h"
#include "engine/nat/mapping.h"
#include "engine/nat/pairing.h"
#include "flow_setup.h"
#include "port_alloc.h"
#include "steps.h"

enum { ADDRESSES_TRIED_MAX = 8, TRIES_MAX = 24 };

static const struct nat_rule *rule_of(const struct engine *engine, const struct flow *flow)
{
    return engine_target(engine, flow->id)->rule;
}

bool snat_forwarded_port(const struct engine *engine, const struct nat_rule *rule,
                         const struct tuple *inside, struct tuple *outside)
{
    const struct site *site = rule->pool->has_sites && !rule->options.nat64
                                  ? snapshot_site(engine->snapshot, &inside->src)
                                  : NULL;
    uint16_t port = ntohs(inside->src_port);

    for (uint32_t i = 0; site && i < site->forward_count; i++) {
        const struct port_forward *forward = &site->forwards[i];
        const struct service_options *options = &forward->service->options;
        bool same_port = port_range_has(options->listen.ports, port);

        if (options->protocol != inside->protocol ||
            (forward->port ? forward->port != port : !same_port) ||
            !pool_lends(engine->snapshot, rule->pool, &options->listen.addr))
            continue;
        outside->dst = options->listen.addr;
        outside->dst_port = htons(same_port ? port : options->listen.ports.first);
        return true;
    }
    return false;
}

static enum drop ask_address(struct engine *engine, struct flow *flow, const struct nat_rule *rule,
                             struct addr current, unsigned attempt)
{
    struct tuple asked = {.src = flow_inside(engine, flow).src, .dst = current};

    /* While the host may be moving, its next flows must ask too. */
    if (attempt)
        pairing_learn(engine, flow, &(struct addr){0});
    return flow_setup_ask(engine, flow, pairing_owner(engine, &asked.src),
                          &(struct message){.kind = MESSAGE_PAIR,
                                            .id = rule->id,
                                            .tuple = asked,
                                            .scope = pairing_scope(rule),
                                            .attempt = attempt,
                                            .created_ms = flow->created_ms,
                                            .imported = flow->imported,
                                            .keeps_copy = flow->paired});
}

static enum drop ask_address_owner(struct engine *engine, struct flow *flow, enum message_kind kind)
{
    struct tuple inside = flow_inside(engine, flow), outside = flow_outside(engine, flow);

    return flow_setup_ask(engine, flow, mapping_owner(engine, &outside.dst),
                          &(struct message){.kind = kind,
                                            .id = flow->id,
                                            .remote = mapping_hash_remote(engine, &outside.src),
                                            .tuple = {inside.src, outside.dst, inside.src_port,
                                                      outside.dst_port, inside.protocol},
                                            .opened_ms = flow->created_ms,
                                            .after = lease_state_of(engine, flow),
                                            .imported = flow->imported,
                                            .displaced = flow->displaced,
                                            .last_resort = flow->last_resort});
}

static bool is_from_forwarded_port(const struct engine *engine, const struct flow *flow,
                                   const struct nat_rule *rule)
{
    struct tuple inside = flow_inside(engine, flow), outside = flow_outside(engine, flow);
    struct tuple forwarded = outside;

    return !flow->displaced && snat_forwarded_port(engine, rule, &inside, &forwarded) &&
           tuple_equal(&forwarded, &outside);
}

/* For a flow whose port is settled. */
static enum drop take_tuple(struct engine *engine, struct flow *flow)
{
    struct tuple reply = engine_tuple(engine, flow, REPLY);

    return flow->imported ? flow_setup_keep_reply(engine, flow)
                          : flow_setup_take_reply(engine, flow, &reply);
}

static enum drop take_unmapped(struct engine *engine, struct flow *flow,
                               const struct nat_rule *rule)
{
    if (flow->imported || is_from_forwarded_port(engine, flow, rule))
        return take_tuple(engine, flow);
    return source_choose(engine, flow, engine_tuple(engine, flow, REPLY));
}

static enum drop go_unmapped(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    return rule_limits_hosts(rule) && !flow->lease_kind
               ? ask_address_owner(engine, flow, MESSAGE_QUOTA)
               : take_unmapped(engine, flow, rule);
}

static enum drop use_address(struct engine *engine, struct flow *flow, const struct nat_rule *rule,
                             const struct addr *address)
{
    struct tuple reply = engine_tuple(engine, flow, REPLY);

    reply.dst = *address;
    flow_set_tuple(&engine->flows, flow, REPLY, &reply);
    if (rule->options.mapping == MAPPING_PER_DESTINATION)
        return go_unmapped(engine, flow, rule);
    /* A host that can still move tries other addresses before it takes a neighbor's port. */
    flow->last_resort |=
        pairing_flows(engine, flow) > 1 ||
        flow->tries + 1u >=
            RTE_MIN(rule->pool->address_count[addr_family(address)], (uint32_t)ADDRESSES_TRIED_MAX);
    return ask_address_owner(engine, flow, MESSAGE_MAP_OUT);
}

static enum drop find_address(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    struct addr host = flow_inside(engine, flow).src;
    const struct addr *address = flow->paired ? NULL : pairing_join(engine, flow, rule, &host);

    return address ? use_address(engine, flow, rule, address)
                   : ask_address(engine, flow, rule, (struct addr){0}, 0);
}

enum drop snat_open(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    struct tuple inside = engine_tuple(engine, flow, ORIGINAL), reply = tuple_reversed(&inside);
    bool forwarded = snat_forwarded_port(engine, rule, &inside, &reply);

    if (rule->options.nat64) {
        reply.src = addr_extract(&rule->options.prefix, &inside.dst);
        reply.dst = addr_from_ipv4(0);
    }
    flow->nat_out = rule->options.out;
    flow_set_tuple(&engine->flows, flow, REPLY, &reply);
    return forwarded ? go_unmapped(engine, flow, rule) : find_address(engine, flow, rule);
}

enum drop snat_open_inbound(struct engine *engine, struct flow *flow)
{
    struct message request = {
        .kind = MESSAGE_MAP_IN, .tuple = engine_tuple(engine, flow, ORIGINAL), .after = LEASE_OPEN};

    flow->inbound = true;
    return flow_setup_ask(engine, flow, mapping_owner(engine, &request.tuple.dst), &request);
}

static enum drop rejoin_lease(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    return rule->options.mapping == MAPPING_ENDPOINT_INDEPENDENT && flow->pool == ID_NONE
               ? ask_address_owner(engine, flow, MESSAGE_MAP_OUT)
               : go_unmapped(engine, flow, rule);
}

/* For a flow that has its public endpoint: its host keeps that address, unless it has another. */
static enum drop pin_address(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    struct addr host = flow_inside(engine, flow).src, public = flow_outside(engine, flow).dst;

    if (!pairing_join(engine, flow, rule, &host) || flow->imported)
        return ask_address(engine, flow, rule, public, 0);
    return take_tuple(engine, flow);
}

enum drop snat_rejoin(struct engine *engine, struct flow *flow, const struct nat_rule *rule)
{
    struct addr public = flow_outside(engine, flow).dst;

    /* Its way out is not stored. It was the rule's, unless the rule has changed with its pool. */
    flow->nat_out = rule->options.out;
    if (is_from_forwarded_port(engine, flow, rule) ||
        !pool_lends(engine->snapshot, rule->pool, &public))
        return go_unmapped(engine, flow, rule);
    return pin_address(engine, flow, rule);
}

static enum drop after_pairing(struct engine *engine, struct flow *flow,
                               const struct nat_rule *rule, const struct message *answer)
{
    const struct addr *address = &answer->tuple.dst;
    /* The owner may have seen a snapshot more, or one fewer. */
    bool sound = answer->verdict == DROP_NONE && pool_lends(engine->snapshot, rule->pool, address);

    /* A younger import may yet change the answer, so the host's next new flow asks again. */
    if (flow->imported)
        return rejoin_lease(engine, flow, rule);
    if (sound)
        pairing_learn(engine, flow, address);
    if (flow->inbound)
        return take_tuple(engine, flow);
    if (!sound)
        return answer->verdict == DROP_NONE ? DROP_FLOW_ENDED : answer->verdict;
    if (answer->attempt && addr_equal(address, (struct addr[]){flow_outside(engine, flow).dst}))
        flow->last_resort = true;
    return use_address(engine, flow, rule, address);
}

static enum drop after_map_out(struct engine *engine, struct flow *flow,
                               const struct nat_rule *rule, const struct message *answer)
{
    if (flow->imported)
        return take_tuple(engine, flow);
    if (answer->verdict == DROP_PORTS_EXHAUSTED && !flow->last_resort) {
        flow->last_resort = pairing_flows(engine, flow) > 1;
        return flow->last_resort
                   ? ask_address_owner(engine, flow, MESSAGE_MAP_OUT)
                   : ask_address(engine, flow, rule, answer->tuple.dst, ++flow->tries);
    }
    return answer->verdict == DROP_NONE ? take_tuple(engine, flow) : answer->verdict;
}

static enum drop after_map_in(struct engine *engine, struct flow *flow,
                              const struct message *answer)
{
    const struct nat_rule *rule = engine_target(engine, answer->id)->rule;

    if (answer->verdict != DROP_NONE)
        return answer->verdict;
    if (!rule || !flow_set_tuple(&engine->flows, flow, REPLY, &answer->tuple))
        return DROP_FLOW_ENDED;
    flow_assign(engine, flow, rule->id, ID_NONE);
    flow_guard(engine, flow, REPLY, &answer->tuple.src);
    flow->nat_out = rule->options.out;
    return pin_address(engine, flow, rule);
}

/* First of all, so that whatever follows, the lease is given back under the right tuple. */
static void take_lease(struct engine *engine, struct flow *flow, const struct message *answer)
{
    flow->lease_kind = answer->lease_kind;
    flow->lease = answer->lease;
    flow->lease_state = answer->after;
    flow->nat.generation = answer->generation;
    flow->nat.permitted = answer->permitted;
    if (answer->kind == MESSAGE_MAP_OUT && !flow->imported) {
        struct tuple reply = engine_tuple(engine, flow, REPLY);

        tuple_set_ports(&reply, reply.src_port, answer->tuple.dst_port);
        flow_set_tuple(&engine->flows, flow, REPLY, &reply);
    }
}

enum drop snat_answered(struct engine *engine, struct flow *flow, const struct message *answer)
{
    const struct nat_rule *rule = rule_of(engine, flow);

    if (answer->lease_kind)
        take_lease(engine, flow, answer);
    if (answer->kind == MESSAGE_MAP_IN)
        return after_map_in(engine, flow, answer);
    if (!rule)
        return flow->imported ? take_tuple(engine, flow) : DROP_FLOW_ENDED;
    if (answer->kind == MESSAGE_PAIR)
        return after_pairing(engine, flow, rule, answer);
    if (answer->kind == MESSAGE_MAP_OUT)
        return after_map_out(engine, flow, rule, answer);
    return answer->verdict == DROP_NONE || flow->imported ? take_unmapped(engine, flow, rule)
                                                          : answer->verdict;
}

/* A mapping with other flows keeps its port, and so comes back with the same conflict. */
enum drop snat_displace(struct engine *engine, struct flow *flow)
{
    const struct nat_rule *rule = rule_of(engine, flow);

    if (!rule || flow->inbound || (flow->displaced && flow->tries >= TRIES_MAX) ||
        (flow->lease_kind && !lease_release(engine, flow)))
        return DROP_TUPLE_IN_USE;
    flow->tries = rule->options.mapping == MAPPING_PER_DESTINATION ? 0 : flow->tries + 1;
    flow->displaced = true;
    return find_address(engine, flow, rule);
}
