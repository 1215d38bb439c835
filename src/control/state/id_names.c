/* Follows snapshots to keep each id's name, and sums traffic over former ids. */
#include "id_names.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/engine/inspect.h"

static void clear(struct id_entry *entry)
{
    free(entry->name);
    free(entry->owner_text);
    free(entry->history);
    *entry = (struct id_entry){0};
}

void registry_free(struct registry *registry)
{
    for (uint32_t id = 0; registry && id < registry->id_limit; id++)
        clear(&registry->entries[id]);
    free(registry);
}

struct id_entry *registry_enter(struct registry *registry, uint32_t id, enum entry_kind kind,
                                const char *name)
{
    struct id_entry *entry = &registry->entries[id];

    entry->kind = kind;
    if (name && !entry->name)
        entry->name = xstrdup(name);
    if (id >= registry->id_limit)
        registry->id_limit = id + 1;
    return entry;
}

static void enter_service(struct registry *registry, const struct service *service)
{
    registry_enter(registry, service->id, ENTRY_SERVICE, service->name);
    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct id_entry *entry =
            registry_enter(registry, service->backends[i].id, ENTRY_BACKEND, NULL);

        entry->service = service->id;
        entry->endpoint = service->backends[i].options.endpoint;
    }
}

static void link_removed(struct registry *registry, uint32_t id, uint32_t successor_id)
{
    struct id_entry *backend = &registry->entries[id];
    struct id_entry *service = &registry->entries[backend->service];

    backend->next_removed = service->next_removed;
    service->next_removed = id;
    if (successor_id == ID_NONE)
        return;
    backend->next_former = registry->entries[successor_id].next_former;
    registry->entries[successor_id].next_former = id;
}

void registry_follow(struct registry *registry, const struct snapshot *snapshot)
{
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        enter_service(registry, &snapshot->services[i]);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        registry_enter(registry, rule->id, ENTRY_RULE, rule->name)->nat64 = rule->options.nat64;
    }
    for (uint32_t id = 0; id < registry->id_limit; id++)
        registry->entries[id].next_removed = registry->entries[id].next_former = ID_NONE;
    for (uint32_t id = 0; id < registry->id_limit; id++)
        if (registry->entries[id].kind == ENTRY_BACKEND && !snapshot->targets[id].backend)
            link_removed(registry, id, snapshot->targets[id].successor_id);
}

void registry_reclaim(struct registry *registry, uint32_t id, const struct account *account)
{
    struct id_entry *entry = &registry->entries[id];

    if (entry->kind == ENTRY_BACKEND)
        traffic_add(&registry->services[entry->service].reclaimed, account);
    if (entry->kind == ENTRY_SERVICE)
        registry->services[id] = (struct service_entry){0};
    clear(entry);
}

bool registry_has_name(const struct registry *registry, enum entry_kind kind, const char *name)
{
    for (uint32_t id = 0; id < registry->id_limit; id++)
        if (registry->entries[id].kind == kind && !strcmp(registry->entries[id].name, name))
            return true;
    return false;
}

void traffic_add(struct traffic_sum *sum, const struct account *account)
{
    for (unsigned side = 0; side < SIDES; side++) {
        sum->packets[side] += account->traffic[side].packets;
        sum->bytes[side] += account->traffic[side].bytes;
    }
}

static void add_backend(struct traffic_sum *sum, const struct engines *engines, uint32_t id)
{
    struct account account = engines_account(engines, id);

    traffic_add(sum, &account);
}

struct traffic_sum registry_traffic(const struct registry *registry, const struct engines *engines,
                                    const struct service *service)
{
    struct traffic_sum sum = registry->services[service->id].reclaimed;

    for (uint32_t i = 0; i < service->backend_count; i++)
        add_backend(&sum, engines, service->backends[i].id);
    for (uint32_t id = registry->entries[service->id].next_removed; id != ID_NONE;
         id = registry->entries[id].next_removed)
        add_backend(&sum, engines, id);
    return sum;
}

struct account registry_account(const struct registry *registry, const struct engines *engines,
                                uint32_t backend)
{
    struct account sum = engines_account(engines, backend);

    for (uint32_t id = backend; (id = registry->entries[id].next_former) != ID_NONE;) {
        struct account former = engines_account(engines, id);

        sum.flows += former.flows;
        sum.open += former.open;
        sum.half_open += former.half_open;
    }
    return sum;
}

uint64_t registry_open_of_removed(const struct registry *registry, const struct engines *engines,
                                  const char *service, const struct endpoint *endpoint)
{
    uint64_t open = 0;

    for (uint32_t id = 0; id < registry->id_limit; id++) {
        const struct id_entry *entry = &registry->entries[id];

        if (entry->kind == ENTRY_BACKEND && entry->endpoint.port == endpoint->port &&
            addr_equal(&entry->endpoint.addr, &endpoint->addr) &&
            !strcmp(registry->entries[entry->service].name, service))
            open += engines_account(engines, id).open;
    }
    return open;
}
