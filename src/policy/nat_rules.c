/* Finds the NAT rule of an address, by its longest prefix and its way out. */
#include "weir/policy/nat_rules.h"

#include "weir/net/rewrite.h"
#include "weir/policy/routes.h"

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

struct tuple nat64_routed_tuple(const struct nat_rule *rule, const struct tuple *tuple)
{
    struct tuple routed = *tuple;

    routed.dst = addr_extract(&rule->options.prefix, &tuple->dst);
    return routed;
}

enum way_out { WAY_OUT_NONE, WAY_OUT_POSSIBLE, WAY_OUT_CHOSEN };

/* Whether the rule's port is `out`, or without that, on the route to the embedded address. */
static enum way_out way_out(const struct snapshot *snapshot, const struct nat_rule *rule,
                            const struct tuple *tuple, unsigned out)
{
    if (out != PORT_NONE)
        return rule->options.out == out ? WAY_OUT_CHOSEN : WAY_OUT_NONE;

    struct tuple routed = nat64_routed_tuple(rule, tuple);
    const struct route *route = route_of_packet(snapshot, &routed);

    if (!route || route->port == rule->options.out)
        return WAY_OUT_CHOSEN;
    return route_may_use(snapshot, &routed, rule->options.out) ? WAY_OUT_POSSIBLE : WAY_OUT_NONE;
}

static inline struct nat_match nat64_rule_leaving(const struct snapshot *snapshot,
                                                  const struct tuple *tuple, bool from_outside,
                                                  unsigned out)
{
    struct prefix_cursor cursor = {0};
    struct nat_match best = {0};
    enum way_out best_way = WAY_OUT_NONE;

    for (uint32_t index;
         best_way != WAY_OUT_CHOSEN &&
         (index = prefix_table_next(snapshot->nat64_table, &tuple->dst, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];
        struct nat_match match = {rule, from_outside && !named(rule->from, &tuple->src)};

        if (best.rule && best.rule->options.prefix.length != rule->options.prefix.length)
            break;
        if (rule->from && !listed(rule->from, &tuple->src))
            continue;

        enum way_out way = match.outsider ? WAY_OUT_NONE : way_out(snapshot, rule, tuple, out);

        if (!best.rule || way > best_way) {
            best = match;
            best_way = way;
        }
    }
    return best;
}

struct nat_match nat64_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                            bool from_outside)
{
    return nat64_rule_leaving(snapshot, tuple, from_outside, PORT_NONE);
}

struct nat_match snat_rule(const struct snapshot *snapshot, const struct tuple *tuple,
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

bool snat_covers(const struct snapshot *snapshot, const struct tuple *tuple)
{
    const struct route *route = route_of_packet(snapshot, tuple);

    return nat64_rule(snapshot, tuple, false).rule ||
           (route && snat_rule(snapshot, tuple, route->port, false).rule);
}

struct nat_match snat_match(const struct snapshot *snapshot, const struct tuple *inside,
                            const struct addr *remote, unsigned in, unsigned out)
{
    bool from_outside = in < snapshot->port_count && snapshot->ports[in].faces_outside;

    if (addr_equal(&inside->dst, remote))
        return snat_rule(snapshot, inside, out, from_outside);

    struct nat_match match = nat64_rule_leaving(snapshot, inside, from_outside, out);

    return match.rule && match.rule->options.out == out && !listed(match.rule->except, remote)
               ? match
               : (struct nat_match){0};
}

/* The address of the rule's pool that leads to this port of the backend, with that port if any. */
static const struct listen *listen_forwarding(const struct snapshot *snapshot,
                                              const struct nat_rule *rule,
                                              const struct port_forward *forward, uint16_t port)
{
    const struct listens *listens = &forward->service->listen;
    const struct listen *found = NULL;

    if (forward->port && forward->port != port)
        return NULL;
    for (size_t i = 0; i < listens->count; i++) {
        const struct listen *listen = &listens->items[i];
        bool same_port = port_range_has(listen->ports, port);

        if ((!same_port && (found || !forward->port)) ||
            !service_joins(forward->service, &listen->addr,
                           &snapshot->addresses[forward->entry].addr) ||
            !pool_lends(snapshot, rule->pool, &listen->addr))
            continue;
        if (same_port)
            return listen;
        found = listen;
    }
    return found;
}

bool snat_forwarded_port(const struct snapshot *snapshot, const struct nat_rule *rule,
                         const struct tuple *inside, struct tuple *outside)
{
    const struct address_entry *entry = rule->pool->has_reserved && !rule->options.nat64
                                            ? snapshot_address(snapshot, &inside->src)
                                            : NULL;
    uint16_t port = ntohs(inside->src_port);

    for (uint32_t i = 0; entry && i < entry->forward_count; i++) {
        const struct port_forward *forward = &entry->forwards[i];
        const struct listen *listen =
            protocols_have(forward->service->options.protocols, inside->protocol)
                ? listen_forwarding(snapshot, rule, forward, port)
                : NULL;

        if (!listen)
            continue;
        outside->dst = listen->addr;
        outside->dst_port = htons(port_range_has(listen->ports, port) ? port : listen->ports.first);
        return true;
    }
    return false;
}

bool snapshot_on_one_link(const struct snapshot *snapshot, const struct addr *client,
                          const struct addr *target)
{
    const struct route *route = snapshot_route(snapshot, target);

    return addr_equal(client, target) || (route && route_joins(route, target, client));
}

/* Whether the gateway is that of the address's route, or of one that is as good. */
static bool is_gateway_to(const struct snapshot *snapshot, const struct addr *gateway,
                          const struct addr *addr, const struct route *route)
{
    const struct route *path =
        snapshot->routes_vary ? route_group_on_port(snapshot, addr, route->port) : NULL;

    while (path && !path->ends && !addr_equal(&path->via, gateway))
        path++;
    return addr_equal(path ? &path->via : &route->via, gateway);
}

/*
 * Other servers are left to see their clients. A router on an uplink sends answers to weir only by
 * policy, as may one that has both ends behind it where weir is not their NAT.
 */
static __attribute__((noinline)) bool router_bypasses(const struct snapshot *snapshot,
                                                      const struct route *route,
                                                      const struct addr *client,
                                                      const struct addr *target)
{
    const struct route *back = snapshot_route(snapshot, client);

    if (!back || back->port != route->port || !prefix_written_length(&back->to))
        return false;

    struct addr any = addr_masked(target, addr_family(target) == IPV4 ? IPV4_MAPPED_BITS : 0);

    if (snapshot_routes_back(snapshot, route->port, &any))
        return false;
    if (addr_is_unset(&back->via))
        return addr_is_link_local(&route->via) || route_joins(back, client, &route->via);
    return is_gateway_to(snapshot, &route->via, client, back) &&
           (snapshot_is_inside(snapshot, client) || snapshot_is_inside(snapshot, target));
}

bool snapshot_answers_bypass(const struct snapshot *snapshot, const struct addr *client,
                             const struct addr *target)
{
    const struct route *route = snapshot_route(snapshot, target);

    return addr_equal(client, target) ||
           (route &&
            (addr_is_unset(&route->via) ? route_joins(route, target, client)
                                        : router_bypasses(snapshot, route, client, target)));
}

const struct static_options *static_rule_leaving(const struct snapshot *snapshot,
                                                 const struct addr *inside, unsigned out)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index; (index = prefix_table_next(snapshot->static_inside_table, inside,
                                                    &cursor)) != PREFIX_NONE;)
        if (snapshot->static_rules[index].out == out)
            return &snapshot->static_rules[index];
    return NULL;
}

bool static_rule_maps(const struct snapshot *snapshot, const struct addr *outside,
                      const struct addr *inside)
{
    const struct static_options *rule = static_rule_outside(snapshot, outside);
    struct addr mapped = *outside;

    return rule && addr_move(&mapped, &rule->inside, rule->checksum_neutral) &&
           addr_equal(&mapped, inside);
}
