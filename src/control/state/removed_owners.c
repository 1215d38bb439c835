/* Finds removed owners by name in the registry, and enters those that it has never had. */
#include "removed_owners.h"

#include "weir/base/clock.h"

/* Each new owner costs a commit. Together they get a tenth of the time, after a burst. */
enum { SHARE = 10, BURST_MS = 1000 };

uint32_t removed_owner_add(struct running *running, enum entry_kind kind,
                           struct removed_owner owner)
{
    owner.is_rule = kind == ENTRY_RULE;
    owner.remains = (struct remains){running->snapshot->timeouts, TEARDOWN_GRACEFUL, !owner.is_rule,
                                     owner.remains.dnat};

    uint32_t id = compiler_add_removed(running->compiler, &owner);

    if (id == ID_NONE)
        return ID_NONE;

    struct id_entry *entry =
        registry_enter(running->registry, id, kind, kind == ENTRY_BACKEND ? NULL : owner.name);

    entry->service = owner.service;
    entry->endpoint = owner.endpoint;
    return id;
}

static bool describe(void *context, uint32_t id, struct owner_name *owner)
{
    const struct id_entry *entries = ((const struct running *)context)->registry->entries;
    const struct id_entry *entry = &entries[id];
    bool is_backend = entry->kind == ENTRY_BACKEND;

    *owner = (struct owner_name){is_backend ? entries[entry->service].name : entry->name,
                                 is_backend, entry->nat64, .endpoint = entry->endpoint};
    return is_backend || entry->kind == ENTRY_RULE;
}

/* What a command has ended here says nothing of another node's flows. */
static bool takes_flows(const struct running *running, uint32_t id)
{
    return id < running->snapshot->target_count &&
           running->snapshot->statuses[id].teardown != TEARDOWN_NOW;
}

static bool is_named(struct running *running, uint32_t id, const struct owner_name *wanted)
{
    struct owner_name owner;

    return describe(running, id, &owner) && takes_flows(running, id) &&
           owner.is_backend == wanted->is_backend && owner.nat64 == wanted->nat64 &&
           owner.endpoint.port == wanted->endpoint.port &&
           addr_equal(&owner.endpoint.addr, &wanted->endpoint.addr) &&
           strcmp(owner.name, wanted->name) == 0;
}

static uint32_t service_id(struct running *running, const char *name)
{
    for (uint32_t id = 0; id < service_id_limit(running->snapshot); id++) {
        const struct id_entry *entry = &running->registry->entries[id];

        if (entry->kind == ENTRY_SERVICE && strcmp(entry->name, name) == 0 &&
            takes_flows(running, id))
            return id;
    }
    return removed_owner_add(running, ENTRY_SERVICE, (struct removed_owner){.name = name});
}

static uint32_t add(struct running *running, const struct owner_name *wanted)
{
    const struct service *present = snapshot_service_named(running->snapshot, wanted->name);
    struct removed_owner owner = {
        .name = wanted->name, .endpoint = wanted->endpoint, .remains.dnat = wanted->dnat};
    struct error error;

    if (wanted->is_backend &&
        (owner.service = present ? present->id : service_id(running, owner.name)) == ID_NONE)
        return ID_NONE;

    uint32_t id =
        removed_owner_add(running, wanted->is_backend ? ENTRY_BACKEND : ENTRY_RULE, owner);

    if (id == ID_NONE)
        return ID_NONE;
    running->registry->entries[id].nat64 = wanted->nat64;
    return running_commit(running, NULL, TEARDOWN_GRACEFUL, &error) ? id : ID_NONE;
}

static uint32_t look_up(struct running *running, const struct owner_name *wanted)
{
    for (uint32_t id = SERVICE_IDS_MAX; id < running->registry->id_limit; id++)
        if (is_named(running, id, wanted))
            return id;
    return add(running, wanted);
}

static uint32_t find(void *context, const struct owner_name *wanted, uint32_t id)
{
    struct running *running = context;
    uint64_t now_ms = clock_ms();

    if (!is_named(running, id, wanted)) {
        if (running->naming_until_ms > now_ms + (uint64_t)SHARE * BURST_MS)
            return ID_NONE;
        id = look_up(running, wanted);
        running->naming_until_ms =
            RTE_MAX(running->naming_until_ms, now_ms) + SHARE * (clock_ms() - now_ms);
    }
    running->registry->entries[id].named_ms = now_ms;
    return id;
}

struct cluster_owners removed_owners(struct running *running)
{
    return (struct cluster_owners){describe, find, running};
}
