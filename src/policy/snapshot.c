/* Looks up addresses, services and pools in a snapshot. */
#include "weir/policy/snapshot.h"

#include <string.h>

uint32_t snapshot_pool_node(const struct snapshot *snapshot, const struct addr *addr)
{
    uint32_t node = prefix_table_find(snapshot->node_table, addr);

    return node == PREFIX_NONE ? NO_NODE : node;
}

const struct mac *snapshot_neighbor(const struct snapshot *snapshot, const struct addr *addr)
{
    uint32_t index = prefix_table_find(snapshot->neighbor_table, addr);

    return index == PREFIX_NONE ? NULL : &snapshot->neighbors[index].mac;
}

static inline const struct listener *address_listener(const struct address_entry *entry,
                                                      uint32_t protocol, uint16_t port)
{
    uint32_t low = 0, high = entry->listener_count;

    while (low < high) {
        uint32_t middle = (low + high) / 2;
        const struct listener *listener = &entry->listeners[middle];

        if (listener->protocol == protocol && port_range_has(listener->ports, port))
            return listener;
        if (listener->protocol == protocol ? listener->ports.last < port
                                           : listener->protocol < protocol)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

const struct service *address_service(const struct address_entry *entry, uint32_t protocol,
                                      uint16_t port)
{
    const struct listener *listener = address_listener(entry, protocol, port);

    return listener ? listener->service : NULL;
}

unsigned snapshot_port_named(const struct snapshot *snapshot, const char *name)
{
    for (uint32_t i = 0; *name && i < snapshot->port_count; i++)
        if (strcmp(snapshot->ports[i].name, name) == 0)
            return i;
    return PORT_NONE;
}

const struct prefix *port_subnet(const struct port *port, const struct addr *addr)
{
    const struct prefix *longest = NULL;

    for (uint32_t i = 0; i < port->address_count; i++) {
        const struct prefix *subnet = &port->addresses[i];

        if ((!longest || subnet->length > longest->length) && prefix_contains(subnet, addr))
            longest = subnet;
    }
    return longest;
}

bool port_has_virtual(const struct port *port, const struct addr *addr)
{
    for (uint32_t i = 0; i < port->virtual_count; i++)
        if (addr_equal(&port->virtual_addresses[i], addr))
            return true;
    return false;
}

bool port_host_allows(const struct port *port, uint32_t protocol, uint16_t number)
{
    for (uint32_t i = 0; i < port->host_allow_count; i++)
        if (port->host_allow[i].protocol == protocol &&
            port_range_has(port->host_allow[i].ports, number))
            return true;
    return false;
}

bool snapshot_reserves(const struct snapshot *snapshot, const struct addr *addr, uint32_t protocol,
                       uint16_t port)
{
    const struct address_entry *entry = snapshot_address(snapshot, addr);

    if (!entry)
        return false;

    const struct listener *listener = address_listener(entry, protocol, port);

    if (listener && listener_reserves(listener->ports))
        return true;
    if (entry->port == PORT_NONE)
        return false;

    const struct port *owner = &snapshot->ports[entry->port];

    return port_host_allows(owner, protocol, port) ||
           (owner->has_host && port_range_has(snapshot->host_ports, port));
}

bool pool_has(const struct snapshot *snapshot, const struct pool *pool, const struct addr *addr)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->pool_table, addr, &cursor)) != PREFIX_NONE;)
        if (&snapshot->pools[index] == pool)
            return true;
    return false;
}

const struct pool *snapshot_pool_of_port(const struct snapshot *snapshot, const struct addr *addr,
                                         uint16_t port)
{
    struct prefix_cursor cursor = {0};
    const struct pool *first = NULL;

    for (uint32_t index;
         (index = prefix_table_next(snapshot->pool_table, addr, &cursor)) != PREFIX_NONE;) {
        const struct pool *pool = &snapshot->pools[index];

        /* Any other that has the port is unused. */
        if (port_range_has(pool->ports, port) && (!first || pool->blocks))
            first = pool;
    }
    return first;
}

bool pool_lends(const struct snapshot *snapshot, const struct pool *pool, const struct addr *addr)
{
    return pool_has(snapshot, pool, addr) &&
           (!pool->has_shares || snapshot_pool_node(snapshot, addr) == snapshot->node);
}

const struct addr *port_source(const struct port *port, const struct addr *peer)
{
    const struct prefix *subnet = port_subnet(port, peer);

    if (subnet)
        return &subnet->addr;
    if (addr_is_link_local(peer))
        return &port->link_local;
    for (uint32_t i = 0; i < port->address_count; i++) {
        const struct addr *own = &port->addresses[i].addr;

        if (addr_family(own) == addr_family(peer) && !addr_is_link_local(own))
            return own;
    }
    return NULL;
}
