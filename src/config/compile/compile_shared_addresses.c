/* Pool addresses that are also a port's or a service's: what those take, and what they forward. */
#include <stdlib.h>
#include <string.h>

#include "compile_private.h"

static void take(uint8_t *taken, struct port_range ports)
{
    memset(taken + ports.first, 1, ports.last - ports.first + 1);
}

/* As snapshot_reserves() has it, for either protocol. */
static uint32_t count_reserved(const struct snapshot *snapshot, const struct address_entry *entry,
                               struct port_range ports)
{
    uint8_t taken[UINT16_MAX + 1] = {0};
    const struct port *owner = entry->port == PORT_NONE ? NULL : &snapshot->ports[entry->port];
    uint32_t count = 0;

    for (uint32_t i = 0; i < entry->listener_count; i++)
        if (listener_reserves(entry->listeners[i].ports))
            take(taken, entry->listeners[i].ports);
    for (uint32_t i = 0; owner && i < owner->host_allow_count; i++)
        take(taken, owner->host_allow[i].ports);
    if (owner && owner->has_host)
        take(taken, snapshot->host_ports);
    for (uint32_t port = ports.first; port <= ports.last; port++)
        count += taken[port];
    return count;
}

void compile_pool_sizes(struct snapshot *snapshot)
{
    for (uint32_t i = 0; i < snapshot->pool_count; i++) {
        struct pool *pool = &snapshot->pools[i];

        pool->fewest_ports = pool->ports.last - pool->ports.first + 1;
        pool->size =
            (uint64_t)pool->fewest_ports * (pool->address_count[IPV4] + pool->address_count[IPV6]);
    }
    for (uint32_t i = 0; i < snapshot->address_count; i++) {
        const struct address_entry *entry = &snapshot->addresses[i];
        struct prefix_cursor cursor = {0};

        for (uint32_t index; (index = prefix_table_next(snapshot->pool_table, &entry->addr,
                                                        &cursor)) != PREFIX_NONE;) {
            struct pool *pool = &snapshot->pools[index];
            uint32_t reserved = count_reserved(snapshot, entry, pool->ports);
            uint32_t left = pool->ports.last - pool->ports.first + 1 - reserved;

            pool->has_reserved = true;
            if (!pool->size || !pool_lends(snapshot, pool, &entry->addr))
                continue;
            pool->size -= reserved;
            pool->fewest_ports = left < pool->fewest_ports ? left : pool->fewest_ports;
        }
    }
}

/* By address; and then a port of its own comes before one of many. */
static int compare_forwards(const void *left, const void *right)
{
    const struct port_forward *a = left, *b = right;

    if (a->entry != b->entry)
        return a->entry < b->entry ? -1 : 1;
    if (!a->port != !b->port)
        return a->port ? -1 : 1;
    return strcmp(a->service->name, b->service->name);
}

static bool listens_on_a_pool(const struct snapshot *snapshot, const struct service *service)
{
    for (size_t i = 0; i < service->listen.count; i++)
        if (snapshot_pool(snapshot, &service->listen.items[i].addr))
            return true;
    return false;
}

void compile_port_forwards(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;
    LIST(struct port_forward) forwards = {0};

    for (uint32_t i = 0; i < snapshot->service_count; i++) {
        const struct service *service = &snapshot->services[i];

        if (service->options.mode != MODE_DNAT || !listens_on_a_pool(snapshot, service))
            continue;
        for (uint32_t j = 0; j < service->backend_count; j++) {
            const struct endpoint *backend = &service->backends[j].options.endpoint;

            *APPEND(forwards) = (struct port_forward){
                service, prefix_table_find(snapshot->address_table, &backend->addr), backend->port};
        }
    }
    SORT(forwards, compare_forwards);
    for (size_t i = 0; i < forwards.count; i++) {
        struct address_entry *entry = &snapshot->addresses[forwards.items[i].entry];

        if (!entry->forward_count++)
            entry->forwards = &forwards.items[i];
    }
    own_block(c, forwards.items);
}
