#include "weir/net/rewrite.h"

#include "engine/core/packet_count.h"
#include "engine/nat/quarantine.h"
#include "engine/output/icmp_reset.h"
#include "engine/setup/flow_setup.h"
#include "engine/setup/steps.h"

static bool listed(const struct prefix_table *table, const struct addr *addr)
{
    return prefix_table_find(table, addr) != PREFIX_NONE;
}

/* Whether a prefix other than that of everyone holds the address. */
static bool named(const struct prefix_table *table, const struct addr *addr)
{
    struct prefix_cursor cursor = {0};

    return table && prefix_table_next(table, addr, &cursor) != PREFIX_NONE &&
           prefix_written_length(&(struct prefix){*addr, cursor.length});
}

/* Whether the route to the address that the tuple's destination embeds is the rule's. */
static bool leads_out(const struct snapshot *snapshot, const struct nat_rule *rule,
                      const struct tuple *tuple)
{
    struct addr remote = addr_extract(&rule->options.prefix, &tuple->dst);
    const struct route *route = snapshot_route(snapshot, &remote);

    return !route || route->port == rule->options.out;
}

/* Of the rules for the longest prefix, the first that would serve the packet; else the first. */
static struct nat_match nat64_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                                   bool from_outside)
{
    struct prefix_cursor cursor = {0};
    struct nat_match first = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->nat64_table, &tuple->dst, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];
        struct nat_match match = {rule, from_outside && !named(rule->from, &tuple->src)};

        if (first.rule && first.rule->options.prefix.length != rule->options.prefix.length)
            break;
        if (rule->from && !listed(rule->from, &tuple->src))
            continue;
        if (!match.outsider && leads_out(snapshot, rule, tuple))
            return match;
        first = first.rule ? first : match;
    }
    return first;
}

static struct nat_match snat_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                                  unsigned egress, bool from_outside)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->snat_table, &tuple->src, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];

        if (rule->options.out != egress)
            continue;
        if (listed(rule->except, &tuple->dst))
            break;
        return (struct nat_match){rule, from_outside && !prefix_written_length(&(struct prefix){
                                                            tuple->src, cursor.length})};
    }
    return (struct nat_match){0};
}

bool snat_covers(const struct engine *engine, const struct tuple *tuple)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct route *route = snapshot_route(snapshot, &tuple->dst);

    return nat64_rule(snapshot, tuple, false).rule ||
           (route && snat_rule(snapshot, tuple, route->port, false).rule);
}

struct nat_match snat_match(const struct engine *engine, const struct tuple *inside,
                            const struct addr *remote, unsigned in, unsigned out)
{
    const struct snapshot *snapshot = engine->snapshot;
    bool from_outside = in < snapshot->port_count && engine_port(engine, in)->faces_outside;

    if (addr_equal(&inside->dst, remote))
        return snat_rule(snapshot, inside, out, from_outside);

    struct nat_match match = nat64_rule(snapshot, inside, from_outside);

    return match.rule && match.rule->options.out == out && !listed(match.rule->except, remote)
               ? match
               : (struct nat_match){0};
}

static enum drop check_embedded(const struct engine *engine, const struct nat_rule *rule,
                                const struct tuple *tuple)
{
    struct addr remote = addr_extract(&rule->options.prefix, &tuple->dst);

    /* A source within the prefix would let packets circle (RFC 6146). */
    if (!addr_is_unicast(&remote) || addr_is_ipv4_link_local(&remote) ||
        prefix_contains(&rule->options.prefix, &tuple->src))
        return DROP_BAD_ADDRESS;
    if (listed(rule->except, &remote))
        return DROP_NO_RULE;
    if (snapshot_owns(engine->snapshot, &remote))
        return DROP_NONE;

    const struct route *route = snapshot_route(engine->snapshot, &remote);

    return !route ? DROP_NO_ROUTE : route->port != rule->options.out ? DROP_NO_RULE : DROP_NONE;
}

static enum drop admit(struct engine *engine, const struct nat_rule *rule, struct packet *packet)
{
    enum drop verdict =
        rule->options.nat64 ? check_embedded(engine, rule, &packet->tuple) : DROP_NONE;

    if (verdict != DROP_NONE)
        return verdict;
    if (addr_is_ipv4_link_local(&packet->tuple.dst) &&
        !snapshot_owns(engine->snapshot, &packet->tuple.dst))
        return DROP_BAD_ADDRESS;
    if (!routes_back(engine, packet, &packet->tuple.src))
        return DROP_REVERSE_PATH;
    if (!flow_setup_is_possible(packet)) {
        answer_stray(engine, packet, false);
        return packet->trackable ? DROP_NO_FLOW : DROP_UNTRANSLATABLE;
    }

    struct flow *flow = flow_setup_begin(engine, packet, rule->id);

    if (flow)
        flow_setup_finish(engine, flow, packet, snat_open(engine, flow, rule));
    return DROP_NONE;
}

bool snat_admit(struct engine *engine, struct packet *packet, const struct destination *destination)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    bool from_outside = engine_port(engine, meta->port)->faces_outside;
    struct nat_match match = {0};
    enum drop verdict = DROP_NO_ROUTE;

    if (meta->loops)
        return false;
    if (!destination->is_ours)
        match = nat64_rule(snapshot, &packet->tuple, from_outside);
    if (!match.rule)
        match = snat_rule(snapshot, &packet->tuple, destination->egress, from_outside);
    if (match.outsider && destination->pool)
        return false;
    if (match.outsider)
        verdict =
            routes_back(engine, packet, &packet->tuple.src) ? DROP_NO_RULE : DROP_REVERSE_PATH;
    else if (match.rule)
        verdict = admit(engine, match.rule, packet);
    else if (destination->is_ours || destination->route ||
             !listed(snapshot->snat_table, &packet->tuple.src))
        return false;
    if (verdict != DROP_NONE)
        packet_drop(engine, packet->mbuf, verdict);
    return true;
}

void snat_admit_inbound(struct engine *engine, struct packet *packet, const struct pool *pool)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    bool from_outside = pool->out != PORT_NONE && (meta->port == pool->out || meta->loops);

    if (packet->kind == KIND_UDP)
        quarantine_stray(engine, &packet->tuple, pool->has_services && !from_outside);
    /* Backends learn that their connection has gone. The outside learns nothing (RFC 5382). */
    if (!from_outside || !flow_setup_is_possible(packet)) {
        if (pool->has_services && !from_outside)
            answer_stray(engine, packet, false);
        packet_drop(engine, packet->mbuf, DROP_NO_FLOW);
        return;
    }
    if (pool->filtering == FILTERING_ADDRESS_AND_PORT_DEPENDENT ||
        addr_is_ipv4_link_local(&packet->tuple.src)) {
        packet_drop(engine, packet->mbuf, DROP_FILTERED);
        return;
    }

    struct flow *flow = flow_setup_begin(engine, packet, ID_NONE);

    if (flow)
        flow_setup_finish(engine, flow, packet, snat_open_inbound(engine, flow));
}
