/*
 * Whether a snapshot changes where packets go, or what a new flow would be given. Next hops must
 * then be looked up again, and flows revalidated.
 */
#include <string.h>

#include "compile_private.h"

void absorb(uint64_t *digest, const void *piece, size_t size)
{
    *digest = siphash(&(struct hash_key){{*digest, 0}}, piece, size);
}

static void absorb_prefix(uint64_t *digest, const struct prefix *prefix, uint32_t port)
{
    const uint64_t piece[] = {prefix->addr.halves[0], prefix->addr.halves[1],
                              (uint64_t)port << 8 | prefix->length};

    absorb(digest, piece, sizeof(piece));
}

static void absorb_port(uint64_t *digest, const struct port *port)
{
    absorb(digest, &port->options, sizeof(port->options));
    absorb(digest, port->name, strlen(port->name));
    absorb(digest, &port->mac, sizeof(port->mac));
    absorb(digest, &port->link_protocols, sizeof(port->link_protocols));
    absorb(digest, port->forwards_to, sizeof(port->forwards_to));
    absorb(digest, port->host_allow, port->host_allow_count * sizeof(*port->host_allow));
    for (uint32_t i = 0; i < port->address_count; i++)
        absorb_prefix(digest, &port->addresses[i], 0);
    absorb(digest, port->virtual_addresses, port->virtual_count * sizeof(struct addr));
}

void absorb_prefixes(uint64_t *digest, const struct prefix *prefixes, size_t count)
{
    absorb(digest, &count, sizeof(count));
    for (size_t i = 0; i < count; i++)
        absorb_prefix(digest, &prefixes[i], 0);
}

#define ABSORB_LIST(digest, list) absorb_prefixes(digest, (list).items, (list).count)

static void absorb_pool(uint64_t *digest, const struct pool *pool)
{
    const uint64_t piece[] = {pool->id, pool->ports.first, pool->ports.last};

    absorb(digest, piece, sizeof(piece));
    for (enum family family = IPV4; family < FAMILIES; family++)
        absorb(digest, pool->addresses[family], pool->address_count[family] * sizeof(struct addr));
}

static void absorb_rule(uint64_t *digest, const struct nat_rule *rule,
                        const struct config_nat_rule *source)
{
    const struct nat_options *options = &rule->options;
    const uint64_t piece[] = {rule->id,
                              rule->pool->id,
                              options->mapping,
                              options->filtering,
                              rule_limits_hosts(rule),
                              options->port_block,
                              options->deterministic,
                              options->host_prefix[IPV4],
                              options->host_prefix[IPV6]};

    absorb(digest, piece, sizeof(piece));
    absorb_prefix(digest, &options->prefix, options->out);
    ABSORB_LIST(digest, source->from);
    ABSORB_LIST(digest, source->except);
}

static void absorb_service(uint64_t *digest, const struct service *service)
{
    const struct service_options *options = &service->options;
    const uint64_t piece[] = {(uint64_t)options->protocols << 32 | service->listen.count,
                              (uint64_t)options->gue_port << 32 | options->mode << 8 |
                                  options->reply_via << 2 | options->hairpin << 1 |
                                  options->one_packet,
                              service->pool ? service->pool->id : ID_NONE};

    absorb(digest, piece, sizeof(piece));
    for (size_t i = 0; i < service->listen.count; i++) {
        const struct listen *listen = &service->listen.items[i];

        absorb_prefix(digest, &(struct prefix){listen->addr, 128},
                      (uint32_t)listen->ports.first << 16 | listen->ports.last);
    }
}

uint64_t compile_routing_digest(const struct compilation *c)
{
    const struct snapshot *snapshot = c->snapshot;
    uint64_t digest = snapshot->firewall ? snapshot->firewall->digest : 0;

    /* Without the log's file, connections that a deterministic rule would misname must end. */
    digest += c->config->nat_log.file != NULL;
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        absorb_port(&digest, &snapshot->ports[i]);
    for (uint32_t i = 0; i < snapshot->route_count; i++) {
        absorb_prefix(&digest, &snapshot->routes[i].to, snapshot->routes[i].port);
        absorb_prefix(&digest, &snapshot->routes[i].from, snapshot->routes[i].metric);
        absorb(&digest, &snapshot->routes[i].via, sizeof(struct addr));
    }
    absorb(&digest, &snapshot->routes_vary, sizeof(snapshot->routes_vary));
    for (uint32_t i = 0; i < snapshot->neighbor_count; i++) {
        absorb(&digest, &snapshot->neighbors[i].addr, sizeof(struct addr));
        absorb(&digest, &snapshot->neighbors[i].mac, sizeof(struct mac));
    }
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        absorb_service(&digest, &snapshot->services[i]);
    for (uint32_t i = 0; i < snapshot->protect_rule_count; i++) {
        absorb_prefixes(&digest, c->config->protect.items[i].to.items,
                        c->config->protect.items[i].to.count);
        absorb(&digest, snapshot->protect_rules[i].faces, snapshot->port_count);
    }
    for (uint32_t i = 0; i < snapshot->address_count; i++)
        if (snapshot->addresses[i].forward_count)
            absorb_prefix(&digest, &(struct prefix){snapshot->addresses[i].addr, 128},
                          snapshot->addresses[i].forward_count);
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        absorb_pool(&digest, &snapshot->pools[i]);
    for (size_t i = 0; i < c->compiled->peer_shares.count; i++)
        absorb(&digest, &c->compiled->peer_shares.items[i].addr, sizeof(struct addr));
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++)
        absorb_rule(&digest, &snapshot->nat_rules[i], &c->config->nat_rules.items[i]);
    return digest;
}

/* The tables may be huge, and are shared for as long as the file is not read again. */
static bool same_lists(const struct snapshot *snapshot, const struct snapshot *previous)
{
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        if (snapshot->services[i].allow != previous->services[i].allow ||
            snapshot->services[i].deny != previous->services[i].deny)
            return false;
    return true;
}

static bool same_retired(const struct snapshot *snapshot, const struct snapshot *previous)
{
    for (uint32_t i = 0; i < snapshot->retired_count; i++)
        if (!snapshot_has_retired(previous, &snapshot->retired[i].addr))
            return false;
    return snapshot->retired_count == previous->retired_count;
}

void compile_routing_serial(struct compilation *c)
{
    const struct compiled *previous = compiled_of(c->previous);
    bool same = c->compiled->routing_digest == previous->routing_digest &&
                c->snapshot->static_inside_table == c->previous->static_inside_table &&
                same_lists(c->snapshot, c->previous) && same_retired(c->snapshot, c->previous);

    c->snapshot->routing_serial = same ? c->previous->routing_serial : c->snapshot->serial;
}
