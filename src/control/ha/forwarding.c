/* Whether this node's links and gateways let it forward. */
#include "forwarding.h"

struct assessment {
    const struct snapshot *snapshot;
    const struct paths *paths;
    bool needed[PORTS_MAX];
    bool has_backends[PORTS_MAX], has_gateway[PORTS_MAX];
    bool any_service_works, any_rule_works;
};

static bool has_link(const struct assessment *found, unsigned port)
{
    return paths_port(found->paths, port) != PATH_DOWN;
}

/* Returns the route that leads there, or NULL. */
static const struct route *need_address(struct assessment *found, const struct addr *addr)
{
    const struct route *route = snapshot_route(found->snapshot, addr);

    if (route)
        found->needed[route->port] = true;
    return route;
}

static void assess_service(struct assessment *found, const struct service *service)
{
    for (size_t i = 0; i < service->listen.count; i++)
        need_address(found, &service->listen.items[i].addr);
    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct addr *addr = &service->backends[i].options.endpoint.addr;
        const struct route *route = need_address(found, addr);

        if (route)
            found->has_backends[route->port] = true;
        found->any_service_works |= paths_to(found->paths, addr) != PATH_DOWN;
    }
}

static void assess_rule(struct assessment *found, unsigned out, const struct prefix *insides,
                        size_t count)
{
    bool has_inside = !count;

    found->needed[out] = true;
    for (size_t i = 0; i < count; i++) {
        const struct route *route = need_address(found, &insides[i].addr);

        /* A prefix may be wider than the routes to its hosts. */
        has_inside |=
            !route || route->to.length > insides[i].length || has_link(found, route->port);
    }
    found->any_rule_works |= has_inside && has_link(found, out);
}

static void need_inside_subnets(struct assessment *found, const struct prefix_table *from)
{
    for (uint32_t i = 0; from && i < found->snapshot->port_count; i++) {
        const struct port *port = &found->snapshot->ports[i];

        for (uint32_t j = 0; j < port->address_count; j++)
            found->needed[i] |= prefix_table_find(from, &port->addresses[j].addr) != PREFIX_NONE;
    }
}

/* Clients come through a gateway, or from a link that has no backends. */
static bool has_lost_every_way_in(const struct assessment *found)
{
    bool lost_one = false;

    for (uint32_t port = 0; port < found->snapshot->port_count; port++) {
        if ((found->has_backends[port] && !found->has_gateway[port]) ||
            port_is_vacant(&found->snapshot->ports[port]))
            continue;
        if (has_link(found, port))
            return false;
        lost_one = true;
    }
    return lost_one;
}

static unsigned count_faults(const struct assessment *found, bool cut_off)
{
    unsigned faults = 0;

    for (uint32_t port = 0; port < found->snapshot->port_count; port++)
        if (found->needed[port] || found->has_gateway[port] ||
            (cut_off && !port_is_vacant(&found->snapshot->ports[port])))
            faults += paths_port(found->paths, port) + paths_lost_gateways(found->paths, port);
    return faults;
}

struct forwarding forwarding_assess(const struct config *config, const struct snapshot *snapshot,
                                    const struct paths *paths)
{
    struct assessment found = {.snapshot = snapshot, .paths = paths};

    for (uint32_t i = 0; i < snapshot->route_count; i++)
        found.has_gateway[snapshot->routes[i].port] |= !addr_is_unset(&snapshot->routes[i].via);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        assess_service(&found, &snapshot->services[i]);
    for (size_t i = 0; i < config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];

        assess_rule(&found, rule->options.out, rule->from.items, rule->from.count);
        need_inside_subnets(&found, rule->from.table);
    }
    for (uint32_t i = 0; i < snapshot->static_rule_count; i++)
        assess_rule(&found, snapshot->static_rules[i].out, &snapshot->static_rules[i].inside, 1);

    bool cut_off = has_lost_every_way_in(&found);
    /* That is a guess, which must not withdraw a whole cluster that still has clients. */
    bool serves = found.any_service_works && !(cut_off && !config_has_cluster(config));
    unsigned faults = count_faults(&found, cut_off);

    return (struct forwarding){faults, faults && !serves && !found.any_rule_works};
}
