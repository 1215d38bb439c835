/* The cluster's nodes, and that each address has one node to answer for it. */
#include <stdlib.h>

#include "check.h"

static const char *node_name(const struct config *config, uint32_t node)
{
    return config->cluster.nodes.items[node].name;
}

void check_nodes(struct check *check)
{
    struct claims addresses = {0};
    struct error error;

    for (size_t i = 0; i < check->config->cluster.nodes.count; i++) {
        struct config_node *node = &check->config->cluster.nodes.items[i];

        if (!node->backup_name)
            node->backup = (i + 1) % check->config->cluster.nodes.count;
        else if (!value_parse(check->config, &node_reference_type, node->backup_name, &node->backup,
                              &error))
            refuse(check, AT(node, "backup"), "backup: %s", error.text);
        else if (node->backup == i)
            refuse(check, AT(node, "backup"), "backup: a node cannot be its own backup");
        *APPEND(addresses) = (struct claim){.key = node->address.addr,
                                            .group = node->address.port,
                                            .noun = "node",
                                            .name = node->name,
                                            .spot = AT(node, "address")};
    }
    claims_settle(check, &addresses, refuse_overlap);
}

static void check_user(struct check *check, struct spot spot, uint32_t index, uint32_t node)
{
    const struct config_pool *pool = &check->config->pools.items[index];
    uint32_t owner = config_pool_node(check->config, pool);

    if (owner != NO_NODE && node == NO_NODE)
        refuse(check, spot,
               "pool %s needs \"nodes\" in place of \"addresses\", since every node makes fullnat "
               "flows from it",
               quote(pool->name).text);
    else if (owner != NO_NODE && owner != node)
        refuse(check, spot, "pool %s is in use on node %s; give each active node a pool of its own",
               quote(pool->name).text, quote(node_name(check->config, owner)).text);
}

static void refuse_between_nodes(struct check *check, const struct claim *earlier,
                                 const struct claim *later)
{
    if (earlier->name != later->name)
        refuse_overlap(check, earlier, later);
}

static struct claim claim_for(const struct config *config, uint32_t node, struct spot spot,
                              struct address_range range)
{
    struct claim claim = claim_range(&range);

    claim.noun = "an address that is routed to node";
    claim.name = node_name(config, node);
    claim.spot = spot;
    return claim;
}

static void warn_in_subnet(struct check *check, const struct addr *addr, struct spot spot)
{
    for (size_t i = 0; check->ports_sound && i < check->config->ports.count; i++) {
        const struct config_port *port = &check->config->ports.items[i];

        if (port_has_in_subnet(port, addr) && !port_has_address(port, addr))
            warn(check, spot,
                 "%s lies in a subnet of port %s, where every node answers for it; use a routed "
                 "address, or vrrp",
                 addr_text(addr).text, quote(port->name).text);
    }
}

static void check_services(struct check *check, struct claims *claims)
{
    for (size_t i = 0; i < check->config->services.count; i++) {
        const struct config_service *service = &check->config->services.items[i];
        uint32_t node = config_service_node(check->config, service);

        if (service->pool != INDEX_NONE && mode_translates(service->options.mode))
            check_user(check, AT(service, "pool"), service->pool, node);
        for (size_t j = 0; j < service->listen.count; j++) {
            const struct addr *addr = &service->listen.items[j].addr;
            struct spot spot = AT_ITEM(service, "listen", j);

            if (node != NO_NODE)
                *APPEND(*claims) =
                    claim_for(check->config, node, spot, (struct address_range){*addr, 1});
            else
                warn_in_subnet(check, addr, spot);
        }
    }
}

static void check_rule(struct check *check, const struct config_nat_rule *rule,
                       struct claims *claims)
{
    const struct config_pool *pool = &check->config->pools.items[rule->pool];
    uint32_t node = config_rule_node(check->config, rule);

    if (pool->shares.count)
        refuse(check, AT(rule, "pool"),
               "pool %s needs \"addresses\" in place of \"nodes\", since they move with the rule "
               "from its active node to the backup",
               quote(pool->name).text);
    check_user(check, AT(rule, "pool"), rule->pool, node);
    if (!rule->options.nat64)
        return;

    /* Only the same prefix clashes, since routers too take the longest. */
    struct claim claim = claim_for(check->config, node, AT(rule, "prefix"),
                                   (struct address_range){rule->options.prefix.addr, 1});

    claim.group = FAMILIES + rule->options.prefix.length;
    *APPEND(*claims) = claim;
}

static void refuse_in_subnet(struct check *check, const struct claim *a, const struct claim *b)
{
    const struct claim *subnet = a->noun ? b : a, *routed = a->noun ? a : b;

    if (routed->noun && !subnet->noun)
        refuse(check, routed->spot,
               "%s: in a cluster these addresses are routed, so they cannot lie in a subnet of "
               "port %s",
               routed->spot.key, quote(subnet->name).text);
}

/* Every node would answer ARP for them. A subnet's claim is told by having no noun. */
static void check_routed(struct check *check, const struct claims *routed)
{
    struct claims claims = {0};

    for (size_t i = 0; i < check->config->ports.count; i++) {
        const struct config_port *port = &check->config->ports.items[i];

        for (size_t j = 0; j < port->addresses.count; j++) {
            struct claim subnet = claim_prefix(&port->addresses.items[j]);

            subnet.name = port->name;
            *APPEND(claims) = subnet;
        }
    }
    for (size_t i = 0; i < routed->count; i++)
        *APPEND(claims) = routed->items[i];
    claims_settle(check, &claims, refuse_in_subnet);
}

static void claim_for_nodes(struct check *check, const struct config_pool *pool,
                            struct claims *claims)
{
    uint32_t owner = config_pool_node(check->config, pool);

    for (size_t i = 0; i < pool_share_count(pool); i++) {
        struct config_share share = pool_share(pool, i, owner);

        for (size_t j = 0; j < share.addresses.count; j++)
            *APPEND(*claims) = claim_for(check->config, share.node, pool_spot(pool, i, j),
                                         share.addresses.items[j]);
    }
}

static void check_shares(struct check *check, const struct config_pool *pool)
{
    uint64_t named = 0;

    for (size_t i = 0; i < pool->shares.count; i++) {
        uint32_t node = pool->shares.items[i].node;

        if (named >> node & 1)
            refuse(check, AT_ITEM(pool, "nodes", i), "nodes: node %s is named twice",
                   quote(node_name(check->config, node)).text);
        named |= UINT64_C(1) << node;
    }
    for (uint32_t node = 0; named && node < check->config->cluster.nodes.count; node++)
        if (!(named >> node & 1))
            refuse(check, AT(pool, "nodes"), "nodes: node %s has no addresses",
                   quote(node_name(check->config, node)).text);
}

void check_placement(struct check *check)
{
    const struct config *config = check->config;
    struct claims claims = {0};

    if (!config_has_routed_cluster(config) || !check->pools_sound)
        return;
    place_pools(check->config);
    for (size_t i = 0; i < config->pools.count; i++) {
        check_shares(check, &config->pools.items[i]);
        claim_for_nodes(check, &config->pools.items[i], &claims);
    }
    for (size_t i = 0; i < config->nat_rules.count; i++)
        check_rule(check, &config->nat_rules.items[i], &claims);
    check_services(check, &claims);
    check_routed(check, &claims);
    claims_settle(check, &claims, refuse_between_nodes);
}
