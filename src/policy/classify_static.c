/* What the `static-nat` rules of a packet's source and destination make of it. */
#include "weir/net/rewrite.h"

#include "classify_private.h"

/* Then a flow may translate its packets otherwise than the rule for their way out would. */
static bool has_several_rules(const struct snapshot *snapshot, const struct addr *inside)
{
    struct prefix_cursor cursor = {0};

    prefix_table_next(snapshot->static_inside_table, inside, &cursor);
    return prefix_table_next(snapshot->static_inside_table, inside, &cursor) != PREFIX_NONE;
}

static const struct static_options *prefer_way_out(const struct snapshot *snapshot,
                                                   const struct static_options *rule,
                                                   const struct addr *source, unsigned out)
{
    const struct static_options *other =
        rule && rule->out != out ? static_rule_leaving(snapshot, source, out) : NULL;

    return other ? other : rule;
}

/* Whether its answers would take another uplink, though they could take the one that it came by. */
static bool answers_would_stray(const struct snapshot *snapshot, const struct tuple *mapped,
                                unsigned port)
{
    struct tuple answer = tuple_reversed(mapped);
    const struct route *route = route_of_packet(snapshot, &answer);

    return route && route->port != port &&
           (route = route_by_port(snapshot, &answer, port, PORT_OF_ADDRESS)) && route->port == port;
}

static enum drop map_destination(const struct snapshot *snapshot, const struct classify_key *key,
                                 const struct static_options *rule, bool maps_source,
                                 struct verdict *verdict)
{
    struct addr *dst = &verdict->to.dst;
    bool moved = addr_move(dst, &rule->inside, rule->checksum_neutral);
    const struct route *route = verdict->route = route_of_packet(snapshot, &verdict->to);

    /* The target's replies would not pass `out`, so only a flow can translate them back. */
    if (!maps_source && !key->looped &&
        (key->port != rule->out || key->from_host ||
         (route && route->port == rule->out &&
          snapshot_on_one_link(snapshot, &key->tuple->src, dst))))
        verdict->action = ACTION_STATIC_HAIRPIN;
    verdict->stateless = !maps_source && verdict->action == ACTION_STATIC &&
                         !snapshot_address(snapshot, &key->tuple->dst);
    if (snapshot->routes_vary && !maps_source && !key->looped && verdict->action == ACTION_STATIC &&
        answers_would_stray(snapshot, &verdict->to, key->port)) {
        verdict->stateless = false;
        verdict->action = key->opens ? ACTION_TRACK : ACTION_STATIC;
    }
    if (!route || (verdict->action == ACTION_STATIC_HAIRPIN && !key->from_host &&
                   route_leaks_inside(snapshot, route, dst, key->port)))
        return DROP_NO_ROUTE;
    if (!moved)
        return DROP_UNTRANSLATABLE;
    return address_is_ours(snapshot_address(snapshot, dst)) ? DROP_NO_RULE : DROP_NONE;
}

/* The rule may be NULL. */
static enum drop map_source(const struct snapshot *snapshot, const struct classify_key *key,
                            const struct static_options *rule, struct verdict *verdict)
{
    const struct tuple *tuple = key->tuple;

    if ((rule || snapshot_is_snat_source(snapshot, &tuple->src)) &&
        !passes_reverse_path(snapshot, key, &tuple->src))
        return DROP_REVERSE_PATH;
    if (verdict->action == ACTION_STATIC_HAIRPIN && !key->opens)
        return key->trackable ? DROP_NO_FLOW : DROP_UNTRANSLATABLE;
    if (!rule)
        return DROP_NONE;
    if (!addr_move(&verdict->to.src, &rule->outside, rule->checksum_neutral))
        return DROP_UNTRANSLATABLE;

    const struct address_entry *entry = snapshot_address(snapshot, &verdict->to.src);

    verdict->stateless &= !entry;
    verdict->shadowed =
        entry && key->trackable && address_service(entry, tuple->protocol, ntohs(tuple->src_port));
    /* The service would take the answers unless a flow does. */
    if (verdict->shadowed && key->opens)
        verdict->action = ACTION_TRACK;
    return DROP_NONE;
}

bool classify_static(const struct snapshot *snapshot, const struct classify_key *key,
                     struct verdict *verdict)
{
    const struct tuple *tuple = key->tuple;
    const struct static_options *source =
        key->from_host ? NULL : static_rule_inside(snapshot, &tuple->src);
    const struct static_options *target = static_rule_outside(snapshot, &tuple->dst);

    if (!source && !target)
        return false;
    verdict->action = ACTION_STATIC;
    verdict->to = *tuple;
    if (target) {
        source = prefer_way_out(snapshot, source, &tuple->src, target->out);
        verdict->refusal = map_destination(snapshot, key, target, source, verdict);
    } else {
        struct destination destination = destination_of(snapshot, tuple);

        source = prefer_way_out(snapshot, source, &tuple->src, destination.egress);
        /* A NAT64 prefix only seems to lie behind the default route. */
        if (source->out != destination.egress ||
            prefix_table_find(snapshot->nat64_table, &tuple->dst) != PREFIX_NONE)
            return false;
        verdict->route = destination.route;
        verdict->stateless = !destination.is_ours && !snapshot_address(snapshot, &tuple->src) &&
                             !has_several_rules(snapshot, &tuple->src);
        verdict->refusal = destination.route && addr_is_ipv4_link_local(&tuple->dst)
                               ? DROP_BAD_ADDRESS
                               : DROP_NONE;
    }
    if (verdict->refusal == DROP_NONE)
        verdict->refusal = map_source(snapshot, key, source, verdict);
    return true;
}
