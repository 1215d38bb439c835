/* Ports, routes and neighbors. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { IPV6_MTU_MIN = 1280 };

static bool is_vlan(const struct config_port *port)
{
    return port->device.kind == DEVICE_VLAN;
}

static bool attach_vlan(struct check *check, struct config_port *port)
{
    struct error error;
    uint32_t index;

    if (!value_parse(check->config, &port_reference_type, port->device.name, &index, &error))
        return refuse(check, AT(port, "device.parent"), "parent: %s", error.text);

    const struct config_port *parent = &check->config->ports.items[index];

    free(port->device.name);
    port->device.name = xstrdup(parent->name);
    if (is_vlan(parent))
        return refuse(check, AT(port, "device.parent"),
                      "parent: %s is itself a VLAN, and VLANs do not nest",
                      quote(parent->name).text);
    port->options.device = parent->options.device;
    if (!port->options.mtu)
        port->options.mtu = parent->options.mtu;
    return port->options.mtu <= parent->options.mtu ||
           refuse(check, AT(port, "mtu"), "mtu: %u is more than the %u of its parent %s",
                  port->options.mtu, parent->options.mtu, quote(parent->name).text);
}

static void number_devices(struct check *check)
{
    struct config *config = check->config;

    for (size_t i = 0; i < config->ports.count; i++) {
        struct config_port *port = &config->ports.items[i];

        if (is_vlan(port))
            continue;
        port->options.device = config->device_count++;
        if (port->options.device == DEVICES_MAX)
            refuse(check, AT(port, "device"), "more than the limit of %d devices", DEVICES_MAX);
    }
    for (size_t i = 0; i < config->ports.count; i++) {
        if (is_vlan(&config->ports.items[i]))
            attach_vlan(check, &config->ports.items[i]);
    }
}

static bool is_kernel_interface(const struct config_device *device)
{
    return device->kind == DEVICE_TAP || device->kind == DEVICE_AF_PACKET ||
           device->kind == DEVICE_AF_XDP;
}

static bool same_part(const struct config_device *a, const struct config_device *b)
{
    const char *arguments = a->kind == DEVICE_MEMIF ? "" : ",";
    size_t size = strcspn(a->name, arguments);

    return (a->kind == b->kind || (is_kernel_interface(a) && is_kernel_interface(b))) &&
           size == strcspn(b->name, arguments) && !strncmp(a->name, b->name, size);
}

/* Of a port and itself, whether it has one part twice. */
static bool same_device(const struct config_port *a, const struct config_port *b)
{
    for (size_t i = 0; a->options.vlan == b->options.vlan && i < config_part_count(&a->device); i++)
        for (size_t j = 0; j < (a == b ? i : config_part_count(&b->device)); j++)
            if (same_part(config_part(&a->device, i), config_part(&b->device, j)))
                return true;
    return false;
}

static void check_port_pair(struct check *check, const struct config_port *port,
                            const struct config_port *other)
{
    bool is_later = place_compare(other->place, port->place) < 0;
    const char *host = port->host_interface;

    if (is_later && same_device(port, other))
        refuse(check, AT(port, "device"), "device: port %s has it already",
               quote(other->name).text);
    if (host && ((is_later && other->host_interface && !strcmp(host, other->host_interface)) ||
                 (is_kernel_interface(&other->device) && !strcmp(host, other->device.name))))
        refuse(check, AT(port, "host-interface"),
               "host-interface: port %s uses the name %s already; set another here",
               quote(other->name).text, quote(host).text);
}

static void check_port(struct check *check, const struct config_port *port)
{
    for (size_t i = 0; i < check->config->ports.count; i++)
        check_port_pair(check, port, &check->config->ports.items[i]);
    if (same_device(port, port))
        refuse(check, AT(port, "device.bond"), "bond: a member is named twice");
    if (port->host_allow.count && !port->host_interface)
        warn(check, AT(port, "host-allow"), "host-allow has no effect with host-interface: none");
    for (size_t i = 0; port->options.mtu && i < port->addresses.count; i++) {
        if (addr_family(&port->addresses.items[i].addr) == IPV6 && port->options.mtu < IPV6_MTU_MIN)
            refuse(check, AT(port, "mtu"), "mtu: a port with an IPv6 address needs at least %d",
                   IPV6_MTU_MIN);
    }
}

/* Of two prefixes that only nest, the longer wins. So only equal ones clash. */
static struct claim claim_exactly(const struct prefix *prefix, const char *noun, const char *name,
                                  struct spot spot)
{
    return (struct claim){.key = addr_masked(&prefix->addr, prefix->length),
                          .group = prefix->length,
                          .noun = noun,
                          .name = name,
                          .spot = spot};
}

static void claim_addresses(const struct config *config, bool whole_subnet, struct claims *claims)
{
    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_port *port = &config->ports.items[i];

        for (size_t j = 0; j < port->addresses.count; j++) {
            struct prefix prefix = port->addresses.items[j];

            if (!whole_subnet)
                prefix.length = 128;
            if (!addr_is_link_local(&prefix.addr))
                *APPEND(*claims) =
                    claim_exactly(&prefix, whole_subnet ? "a subnet of port" : "an address of port",
                                  port->name, AT_ITEM(port, "addresses", j));
        }
    }
}

void check_ports(struct check *check)
{
    struct claims addresses = {0};

    number_devices(check);
    for (size_t i = 0; i < check->config->ports.count; i++)
        check_port(check, &check->config->ports.items[i]);
    claim_addresses(check->config, false, &addresses);
    claims_settle(check, &addresses, refuse_overlap);
}

/* With `by_port` it gives the index of the port whose subnet holds an address. */
static struct prefix_table *map_prefixes(const struct config *config, bool by_port)
{
    LIST(struct prefix_entry) entries = {0};

    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_port *port = &config->ports.items[i];

        for (size_t j = 0; j < port->addresses.count; j++)
            *APPEND(entries) =
                (struct prefix_entry){port->addresses.items[j], by_port ? i : NEXT_HOP_ON_LINK};
    }
    for (size_t i = 0; !by_port && i < config->routes.count; i++) {
        const struct route *route = &config->routes.items[i];

        *APPEND(entries) = (struct prefix_entry){
            route->to, addr_is_unset(&route->via) ? NEXT_HOP_ON_LINK : NEXT_HOP_GATEWAY};
    }

    struct prefix_table *table = prefix_table_build(entries.items, entries.count);

    free(entries.items);
    return table;
}

struct prefix_table *check_map_routes(const struct config *config)
{
    return map_prefixes(config, false);
}

bool port_has_address(const struct config_port *port, const struct addr *addr)
{
    for (size_t i = 0; i < port->addresses.count; i++) {
        if (addr_equal(&port->addresses.items[i].addr, addr))
            return true;
    }
    return false;
}

static bool place_gateway(struct check *check, const struct prefix_table *subnets,
                          struct route *route, struct spot spot)
{
    const struct config_port *ports = check->config->ports.items;
    uint32_t port = prefix_table_find(subnets, &route->via);
    struct text via = addr_text(&route->via);

    if (addr_family(&route->via) != addr_family(&route->to.addr))
        return refuse(check, spot, "the gateway %s is not of the family of %s", via.text,
                      prefix_text(&route->to).text);
    if (addr_is_link_local(&route->via))
        return route->port != INDEX_NONE ||
               refuse(check, spot, "the link-local gateway %s needs \"port\"", via.text);
    /* Naming the port vouches for the gateway, as `onlink` does in Linux. */
    if (port == PREFIX_NONE)
        return route->port != INDEX_NONE ||
               refuse(check, spot, "the gateway %s is on no port's subnet", via.text);
    if (port_has_address(&ports[port], &route->via))
        return refuse(check, spot, "the gateway %s is the address of port %s itself", via.text,
                      quote(ports[port].name).text);
    if (route->port != INDEX_NONE && route->port != port)
        return refuse(check, spot, "the gateway %s is on the subnet of port %s, not of %s",
                      via.text, quote(ports[port].name).text, quote(ports[route->port].name).text);
    route->port = port;
    return true;
}

/* A port may have many addresses in one subnet, and a repeated address is reported already. */
static void refuse_same_destination(struct check *check, const struct claim *earlier,
                                    const struct claim *later)
{
    if (!later->spot.owner || (later->spot.owner != earlier->spot.owner && later->group < 128))
        refuse_overlap(check, earlier, later);
}

static void check_neighbors(struct check *check)
{
    struct claims claims = {0};

    for (size_t i = 0; i < check->config->neighbors.count; i++)
        *APPEND(claims) = (struct claim){.key = check->config->neighbors.items[i].addr,
                                         .noun = "the entry",
                                         .spot = AT_TOP("neighbors", i)};
    claims_settle(check, &claims, refuse_overlap);
}

void check_routes(struct check *check)
{
    struct prefix_table *subnets = map_prefixes(check->config, true);
    struct claims destinations = {0};

    claim_addresses(check->config, true, &destinations);
    for (size_t i = 0; check->routes_sound && i < check->config->routes.count; i++) {
        struct route *route = &check->config->routes.items[i];
        struct spot spot = AT_TOP("routes", i);

        if (!addr_is_unset(&route->via))
            place_gateway(check, subnets, route, spot);
        else if (route->port == INDEX_NONE)
            refuse(check, spot, "a route needs \"via\" or \"port\"");
        *APPEND(destinations) = claim_exactly(&route->to, "the route", NULL, spot);
    }
    claims_settle(check, &destinations, refuse_same_destination);
    prefix_table_release(subnets);
    check_neighbors(check);
}
