/* `vrrp`, virtual addresses, and that all a failover pair serves can move with the role. */
#include "check.h"

bool port_has_in_subnet(const struct config_port *port, const struct addr *addr)
{
    for (size_t i = 0; i < port->addresses.count; i++)
        if (prefix_contains(&port->addresses.items[i], addr))
            return true;
    return false;
}

static bool has_ipv4(const struct config_port *port)
{
    for (size_t i = 0; i < port->addresses.count; i++)
        if (addr_family(&port->addresses.items[i].addr) == IPV4)
            return true;
    return false;
}

static void check_options(struct check *check)
{
    const struct vrrp_options *options = &check->config->vrrp.options;

    if (options->interval_ms % (options->version == 2 ? 1000 : 10))
        refuse(check, AT_TOP("vrrp.interval", 0), "interval: VRRP version %u needs %s",
               options->version, options->version == 2 ? "whole seconds" : "a multiple of 10ms");
    if (options->password[0] && options->version != 2)
        refuse(check, AT_TOP("vrrp.password", 0), "password: only `version: 2` has one");
    if (check->config->cluster.nodes.count > 2)
        refuse(check, AT_TOP("vrrp", 0),
               "vrrp: a failover pair has two nodes, and the cluster has %zu",
               check->config->cluster.nodes.count);
}

/* Both nodes may have one list, since each leaves itself out. */
static bool has_other_peer(const struct config *config, const struct config_port *port,
                           enum family family)
{
    for (size_t i = 0; i < config->vrrp.peers.count; i++) {
        const struct addr *peer = &config->vrrp.peers.items[i];

        if (addr_family(peer) == family && !port_has_address(port, peer) &&
            (port_has_in_subnet(port, peer) || addr_is_link_local(peer)))
            return true;
    }
    return false;
}

static void check_peers(struct check *check)
{
    const struct config *config = check->config;

    for (size_t i = 0; i < config->vrrp.peers.count; i++) {
        const struct addr *peer = &config->vrrp.peers.items[i];
        bool on_link = addr_is_link_local(peer);

        for (size_t j = 0; j < config->ports.count; j++) {
            const struct config_port *port = &config->ports.items[j];

            on_link |= port_has_in_subnet(port, peer);
            if (port_has_address(port, peer) && !has_other_peer(config, port, addr_family(peer)))
                warn(check, AT_TOP("vrrp.peers", i),
                     "peers: %s is this node's own address; name the other node's on port %s",
                     addr_text(peer).text, quote(port->name).text);
        }
        if (!on_link && !addr_is_unset(peer))
            refuse(check, AT_TOP("vrrp.peers", i), "peers: %s is on no port's subnet",
                   addr_text(peer).text);
    }
}

static struct claim claim_address(const struct addr *addr, const char *noun,
                                  const struct config_port *port, struct spot spot)
{
    /* Each link has link-local addresses of its own. */
    uint32_t group = addr_is_link_local(addr) ? port->options.device << 16 | port->options.vlan : 0;

    return (struct claim){
        .key = *addr, .group = group, .noun = noun, .name = port->name, .spot = spot};
}

static void check_not_replicating(struct check *check, const struct addr *addr, struct spot spot)
{
    for (size_t i = 0; i < check->config->cluster.nodes.count; i++) {
        const struct config_node *node = &check->config->cluster.nodes.items[i];

        if (addr_equal(addr, &node->address.addr))
            refuse(check, spot,
                   "virtual-addresses: %s is the replication address of node %s, which must not "
                   "move with the master",
                   addr_text(addr).text, quote(node->name).text);
    }
}

static void check_port(struct check *check, const struct config_port *port, struct claims *claims)
{
    for (size_t i = 0; i < port->addresses.count; i++)
        *APPEND(*claims) = claim_address(&port->addresses.items[i].addr, "an address of port", port,
                                         AT_ITEM(port, "addresses", i));
    for (size_t i = 0; i < port->virtual_addresses.count; i++) {
        const struct addr *addr = &port->virtual_addresses.items[i];
        struct spot spot = AT_ITEM(port, "virtual-addresses", i);

        *APPEND(*claims) = claim_address(addr, "a virtual address of port", port, spot);
        check_not_replicating(check, addr, spot);
        if (addr_family(addr) == IPV4 && !has_ipv4(port))
            refuse(
                check, spot,
                "virtual-addresses: port %s needs an IPv4 address of its own to send adverts from",
                quote(port->name).text);
    }
}

static void refuse_taken(struct check *check, const struct claim *earlier,
                         const struct claim *later)
{
    /* check_ports() has reported those between two `addresses`. */
    if (*earlier->spot.key == 'v' || *later->spot.key == 'v')
        refuse_overlap(check, earlier, later);
}

static bool pool_holds(const struct config_pool *pool, const struct addr *addr)
{
    for (size_t i = 0; i < pool->addresses.count; i++)
        if (addr_number(addr) - addr_number(&pool->addresses.items[i].first) <
            pool->addresses.items[i].count)
            return true;
    return false;
}

static void check_pool(struct check *check, const struct config_pool *pool)
{
    if (pool->shares.count)
        refuse(check, AT(pool, "nodes"),
               "nodes: under vrrp a pool has \"addresses\", which move with the master");
    for (size_t i = 0; config_has_cluster(check->config) && i < check->config->ports.count; i++) {
        const struct config_port *port = &check->config->ports.items[i];

        for (size_t j = 0; j < port->addresses.count; j++)
            if (pool_holds(pool, &port->addresses.items[j].addr))
                warn(check, AT(pool, "addresses"),
                     "%s is this node's own address, so connections from it cannot fail over",
                     addr_text(&port->addresses.items[j].addr).text);
    }
}

static void refuse_active(struct check *check, uint32_t active, struct spot spot)
{
    if (active != INDEX_NONE)
        refuse(check, spot, "active: under vrrp everything is active on the master");
}

static void check_pair_service(struct check *check, const struct config_service *service)
{
    refuse_active(check, service->active, AT(service, "active"));
    for (size_t i = 0; i < service->listen.count; i++) {
        const struct addr *addr = &service->listen.items[i].addr;

        for (size_t j = 0; j < check->config->ports.count; j++)
            if (port_has_address(&check->config->ports.items[j], addr))
                warn(check, AT_ITEM(service, "listen", i),
                     "%s is this node's own address, so the service cannot fail over",
                     addr_text(addr).text);
    }
}

static void refuse_port_keys(struct check *check, const struct config_port *port)
{
    const char *key = port->virtual_addresses.count ? "virtual-addresses"
                      : port->vrrp_ids[IPV4]        ? "vrrp-id"
                      : port->vrrp_ids[IPV6]        ? "vrrp-ipv6-id"
                                                    : NULL;

    if (key)
        refuse(check, AT(port, key), "%s needs a \"vrrp\" section", key);
}

void check_vrrp(struct check *check)
{
    const struct config *config = check->config;
    struct claims claims = {0};

    if (!config_has_vrrp(config)) {
        for (size_t i = 0; i < config->ports.count; i++)
            refuse_port_keys(check, &config->ports.items[i]);
        return;
    }
    check_options(check);
    check_peers(check);
    for (size_t i = 0; i < config->ports.count; i++)
        check_port(check, &config->ports.items[i], &claims);
    claims_settle(check, &claims, refuse_taken);
    for (size_t i = 0; i < config->pools.count; i++)
        check_pool(check, &config->pools.items[i]);
    for (size_t i = 0; i < config->services.count; i++)
        check_pair_service(check, &config->services.items[i]);
    for (size_t i = 0; i < config->nat_rules.count; i++)
        refuse_active(check, config->nat_rules.items[i].active,
                      AT(&config->nat_rules.items[i], "active"));
}
