#include "ledger.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/engine/inspect.h"

struct ledger *ledger_create(void)
{
    return xcalloc(1, sizeof(struct ledger));
}

static void clear(struct entry *entry)
{
    free(entry->name);
    free(entry->owner_text);
    *entry = (struct entry){0};
}

void ledger_free(struct ledger *ledger)
{
    for (uint32_t id = 0; ledger && id < ledger->id_limit; id++)
        clear(&ledger->entries[id]);
    free(ledger);
}

static struct entry *enter(struct ledger *ledger, uint32_t id, enum entry_kind kind,
                           const char *name)
{
    struct entry *entry = &ledger->entries[id];

    entry->kind = kind;
    if (name && !entry->name)
        entry->name = xstrdup(name);
    if (id >= ledger->id_limit)
        ledger->id_limit = id + 1;
    return entry;
}

static void enter_service(struct ledger *ledger, const struct service *service)
{
    enter(ledger, service->id, ENTRY_SERVICE, service->name);
    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct entry *entry = enter(ledger, service->backends[i].id, ENTRY_BACKEND, NULL);

        entry->service = service->id;
        entry->endpoint = service->backends[i].options.endpoint;
    }
}

static void link_removed(struct ledger *ledger, uint32_t id)
{
    struct entry *backend = &ledger->entries[id];
    struct entry *service = &ledger->entries[backend->service];

    backend->next_removed = service->next_removed;
    service->next_removed = id;
}

void ledger_follow(struct ledger *ledger, const struct snapshot *snapshot)
{
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        enter_service(ledger, &snapshot->services[i]);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++)
        enter(ledger, snapshot->nat_rules[i].id, ENTRY_RULE, snapshot->nat_rules[i].name);
    /* Services have the lowest ids, so each list is emptied before it is filled. */
    for (uint32_t id = 0; id < ledger->id_limit; id++) {
        ledger->entries[id].next_removed = ID_NONE;
        if (ledger->entries[id].kind == ENTRY_BACKEND && !snapshot->targets[id].backend)
            link_removed(ledger, id);
    }
}

void ledger_reclaim(struct ledger *ledger, uint32_t id, const struct account *account)
{
    struct entry *entry = &ledger->entries[id];

    if (entry->kind == ENTRY_BACKEND)
        traffic_add(&ledger->services[entry->service].reclaimed, account);
    if (entry->kind == ENTRY_SERVICE)
        ledger->services[id] = (struct service_entry){0};
    clear(entry);
}

void traffic_add(struct traffic *sum, const struct account *account)
{
    for (unsigned side = 0; side < SIDES; side++) {
        sum->packets[side] += account->traffic[side].packets;
        sum->bytes[side] += account->traffic[side].bytes;
    }
}

static void add_backend(struct traffic *sum, const struct crew *crew, uint32_t id)
{
    struct account account = crew_account(crew, id);

    traffic_add(sum, &account);
}

struct traffic ledger_traffic(const struct ledger *ledger, const struct crew *crew,
                              const struct service *service)
{
    struct traffic sum = ledger->services[service->id].reclaimed;

    for (uint32_t i = 0; i < service->backend_count; i++)
        add_backend(&sum, crew, service->backends[i].id);
    for (uint32_t id = ledger->entries[service->id].next_removed; id != ID_NONE;
         id = ledger->entries[id].next_removed)
        add_backend(&sum, crew, id);
    return sum;
}
