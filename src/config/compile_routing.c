/* Whether a snapshot changes where packets go, so that next hops must be looked up again. */
#include "compile_private.h"

/* Chains one more piece into a digest. The piece must have no padding. */
static void absorb(uint64_t *digest, const void *piece, size_t size)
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
    absorb(digest, &port->mac, sizeof(port->mac));
    absorb(digest, port->forwards_to, sizeof(port->forwards_to));
    absorb(digest, port->host_allow, port->host_allow_count * sizeof(*port->host_allow));
    absorb(digest, port->groups.items, port->groups.joined * sizeof(*port->groups.items));
    for (uint32_t i = 0; i < port->address_count; i++)
        absorb_prefix(digest, &port->addresses[i], 0);
}

static uint64_t routing_digest(const struct snapshot *snapshot)
{
    uint64_t digest = 0;

    for (uint32_t i = 0; i < snapshot->port_count; i++)
        absorb_port(&digest, &snapshot->ports[i]);
    for (uint32_t i = 0; i < snapshot->route_count; i++) {
        absorb_prefix(&digest, &snapshot->routes[i].to, snapshot->routes[i].port);
        absorb(&digest, &snapshot->routes[i].via, sizeof(struct addr));
    }
    for (uint32_t i = 0; i < snapshot->neighbor_count; i++) {
        absorb(&digest, &snapshot->neighbors[i].addr, sizeof(struct addr));
        absorb(&digest, &snapshot->neighbors[i].mac, sizeof(struct mac));
    }
    for (uint32_t i = 0; i < snapshot->site_count; i++)
        if (snapshot->sites[i].listener_count)
            absorb(&digest, &snapshot->sites[i].addr, sizeof(struct addr));
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        for (enum family family = IPV4; family < FAMILIES; family++)
            absorb(&digest, snapshot->pools[i].addresses[family],
                   snapshot->pools[i].address_count[family] * sizeof(struct addr));
    return digest;
}

void compile_routing_serial(struct compilation *c)
{
    const struct compiled *previous = compiled_of(c->previous);

    c->compiled->routing_digest = routing_digest(c->snapshot);
    c->snapshot->routing_serial = c->compiled->routing_digest == previous->routing_digest &&
                                          c->compiled->statics == previous->statics
                                      ? c->previous->routing_serial
                                      : c->snapshot->serial;
}
