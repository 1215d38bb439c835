/* Warnings of rules that are valid, but that would drop in silence what they seem to carry. */
#include "check.h"

static const char *port_name(const struct check *check, uint32_t port)
{
    return check->config->ports.items[port].name;
}

/* The families that each port has routes for. The last row is for all ports together. */
typedef bool routed_table[PORTS_MAX + 1][FAMILIES];

/* On an uplink, a family with no route anywhere is dropped as `no-route`, which says enough. */
static void check_way_out(struct check *check, routed_table routed, struct spot spot, uint32_t out,
                          enum family family)
{
    bool is_uplink = routed[out][IPV4] || routed[out][IPV6];

    if (!check->config->kernel_routes.table && !routed[out][family] &&
        (!is_uplink || routed[PORTS_MAX][family]))
        warn(check, spot,
             "out: no %s route uses port %s, so this rule applies only towards that port's subnet",
             family_word(family), quote(port_name(check, out)).text);
}

static bool forwards_to(const struct config *config, uint32_t port)
{
    for (size_t i = 0; i < config->forwarding.count; i++)
        if (config->forwarding.items[i].to == port)
            return true;
    for (size_t i = 0; i < config->firewall.count; i++)
        if (config->firewall.items[i].allow.count)
            return true;
    return config->forward_all;
}

static void check_rule(struct check *check, routed_table routed, const struct config_nat_rule *rule)
{
    const struct nat_options *options = &rule->options;
    bool leaves_as[FAMILIES] = {[IPV4] = options->nat64};

    for (size_t i = 0; !options->nat64 && i < rule->from.count; i++)
        leaves_as[addr_family(&rule->from.items[i].addr)] = true;
    for (enum family family = IPV4; family < FAMILIES; family++)
        if (leaves_as[family])
            check_way_out(check, routed, AT(rule, "out"), options->out, family);
    if (!options->nat64 && rule->except.count && !forwards_to(check->config, options->out))
        warn(check, AT(rule, "except"),
             "except: packets for these addresses are dropped, unless \"forwarding\" allows them "
             "out of port %s, and their replies back",
             quote(port_name(check, options->out)).text);
}

static bool overlap(struct port_range a, struct port_range b)
{
    return a.first <= b.last && b.first <= a.last;
}

static void check_host_openings_on(struct check *check, const struct config_port *port,
                                   const struct config_service *service,
                                   const struct listen *listen)
{
    for (size_t i = 0; i < port->host_allow.count; i++) {
        const struct host_opening *opening = &port->host_allow.items[i];

        if (protocols_have(service->options.protocols, opening->protocol) &&
            overlap(opening->ports, listen->ports) && port_has_address(port, &listen->addr))
            warn(check, AT_ITEM(port, "host-allow", i),
                 "host-allow: on %s, service %s takes these packets instead of the host",
                 addr_text(&listen->addr).text, quote(service->name).text);
    }
}

static void check_host_openings(struct check *check, const struct config_port *port)
{
    for (size_t i = 0; port->host_allow.count && i < check->config->services.count; i++) {
        const struct config_service *service = &check->config->services.items[i];

        for (size_t j = 0; j < service->listen.count; j++)
            check_host_openings_on(check, port, service, &service->listen.items[j]);
    }
}

void check_silent_drops(struct check *check)
{
    const struct config *config = check->config;
    routed_table routed = {0};

    for (size_t i = 0; i < config->routes.count; i++) {
        const struct config_route *route = &config->routes.items[i];
        enum family family = addr_family(&route->to.addr);

        for (size_t j = 0; j < config_path_count(route); j++)
            routed[config_path(route, j).port][family] = routed[PORTS_MAX][family] = true;
    }
    for (size_t i = 0; i < config->nat_rules.count; i++)
        check_rule(check, routed, &config->nat_rules.items[i]);
    for (size_t i = 0; i < config->static_rules.count; i++) {
        const struct config_static_rule *rule = &config->static_rules.items[i];

        check_way_out(check, routed, AT(rule, "out"), rule->options.out,
                      addr_family(&rule->options.inside.addr));
    }
    for (size_t i = 0; i < config->ports.count; i++)
        check_host_openings(check, &config->ports.items[i]);
}
