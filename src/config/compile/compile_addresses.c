/* What weir does for each address that it knows by itself. */
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "compile_private.h"

static struct address_entry *address_at(struct snapshot *snapshot, struct key_map *indexes,
                                        const struct addr *addr)
{
    uint32_t index = key_map_add(indexes, (struct key){.addr = *addr}, snapshot->address_count);

    if (index == snapshot->address_count)
        snapshot->addresses[snapshot->address_count++] =
            (struct address_entry){.addr = *addr, .port = PORT_NONE};
    return &snapshot->addresses[index];
}

struct placed_listener {
    struct addr addr;
    struct listener listener;
};

struct placed_listeners {
    struct placed_listener *items;
    size_t count;
};

static int compare_listeners(const void *left, const void *right)
{
    const struct placed_listener *a = left, *b = right;
    int order = addr_compare(&a->addr, &b->addr);

    if (order)
        return order;
    if (a->listener.protocol != b->listener.protocol)
        return a->listener.protocol < b->listener.protocol ? -1 : 1;
    return a->listener.ports.first - b->listener.ports.first;
}

static void list_listeners(struct placed_listeners *list, const struct service *service,
                           uint32_t protocol)
{
    for (size_t i = 0;
         protocols_have(service->options.protocols, protocol) && i < service->listen.count; i++)
        *APPEND(*list) = (struct placed_listener){
            service->listen.items[i].addr, {protocol, service->listen.items[i].ports, service}};
}

static struct placed_listeners sorted_listeners(const struct snapshot *snapshot)
{
    struct placed_listeners list = {0};

    for (uint32_t i = 0; i < snapshot->service_count; i++) {
        list_listeners(&list, &snapshot->services[i], IPPROTO_TCP);
        list_listeners(&list, &snapshot->services[i], IPPROTO_UDP);
    }
    SORT(list, compare_listeners);
    return list;
}

static void add_listeners(struct compilation *c, struct key_map *indexes,
                          const struct placed_listeners *sorted)
{
    struct listener *listeners = own_block(c, xcalloc(sorted->count, sizeof(*listeners)));

    for (size_t i = 0; i < sorted->count; i++) {
        struct address_entry *entry = address_at(c->snapshot, indexes, &sorted->items[i].addr);

        listeners[i] = sorted->items[i].listener;
        if (!entry->listener_count++)
            entry->listeners = &listeners[i];
    }
}

/* Those that were removed stay while flows hold them, or their replies would go astray. */
static void add_dnat_backends(struct compilation *c, struct key_map *indexes)
{
    struct snapshot *snapshot = c->snapshot;

    for (uint32_t i = 0; i < snapshot->service_count; i++) {
        const struct service *service = &snapshot->services[i];

        for (uint32_t j = 0; service->options.mode == MODE_DNAT && j < service->backend_count; j++)
            address_at(snapshot, indexes, &service->backends[j].options.endpoint.addr)
                ->dnat_backend = true;
    }
    for (uint32_t i = 0; i < c->compiled->tombstone_count; i++) {
        const struct tombstone *tombstone = &c->compiled->tombstones[i];

        if (tombstone->remains.dnat && !addr_is_unset(&tombstone->address))
            address_at(snapshot, indexes, &tombstone->address)->dnat_backend = true;
    }
}

void compile_addresses(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;
    struct placed_listeners listeners = sorted_listeners(snapshot);
    size_t capacity = (size_t)snapshot->port_count * (PORT_ADDRESSES_MAX + VRRP_ADDRESSES_MAX) +
                      listeners.count + snapshot_backend_count(snapshot) +
                      c->compiled->tombstone_count;
    struct key_map indexes = key_map_create(capacity);

    snapshot->addresses = own_block(c, xreallocarray(NULL, capacity, sizeof(struct address_entry)));
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        for (uint32_t j = 0; j < snapshot->ports[i].address_count; j++)
            address_at(snapshot, &indexes, &snapshot->ports[i].addresses[j].addr)->port = i;
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        for (uint32_t j = 0; j < snapshot->ports[i].virtual_count; j++)
            address_at(snapshot, &indexes, &snapshot->ports[i].virtual_addresses[j])->is_virtual =
                true;
    add_listeners(c, &indexes, &listeners);
    free(listeners.items);
    add_dnat_backends(c, &indexes);
    key_map_free(&indexes);

    struct prefix_entry *entries = xcalloc(snapshot->address_count, sizeof(*entries));

    for (uint32_t i = 0; i < snapshot->address_count; i++)
        entries[i] = (struct prefix_entry){{snapshot->addresses[i].addr, 128}, i};
    snapshot->address_table = table_from(c, entries, snapshot->address_count);
}
