/* Ids: taking them, saying what each stands for, and taking them back. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "compile_private.h"

static const struct {
    uint32_t first, end;
    const char *what;
} id_ranges[ID_RANGES] = {
    [IDS_OF_SERVICES] = {ID_NONE + 1, SERVICE_IDS_MAX, "services and protect rules"},
    [IDS_OF_OTHERS] = {SERVICE_IDS_MAX, IDS_MAX, "backends, pools and NAT rules"},
};

struct compiler *compiler_create(const struct host_facts *facts)
{
    struct compiler *compiler = xcalloc(1, sizeof(*compiler));

    compiler->facts = *facts;
    compiler->id_limit = ID_NONE + 1;
    for (enum id_range range = 0; range < ID_RANGES; range++)
        compiler->lowest_free[range] = id_ranges[range].first;
    return compiler;
}

void compiler_free(struct compiler *compiler)
{
    for (uint32_t id = 0; compiler && id < compiler->id_limit; id++)
        free(compiler->ids[id].added);
    if (compiler)
        free(compiler->runtime.gateways.silent);
    free(compiler);
}

struct runtime *compiler_runtime(struct compiler *compiler)
{
    return &compiler->runtime;
}

struct key key_of_backend(const char *service, const struct endpoint *endpoint)
{
    struct key key = key_of_name(service, endpoint->port);

    for (unsigned half = 0; half < 2; half++)
        key.addr.halves[half] ^= endpoint->addr.halves[half];
    return key;
}

static uint32_t find_id(const struct snapshot *snapshot, struct key key)
{
    uint32_t id = snapshot->serial ? key_map_find(&compiled_of(snapshot)->ids, key) : INDEX_NONE;

    return id == INDEX_NONE ? ID_NONE : id;
}

const struct service *snapshot_service_named(const struct snapshot *snapshot, const char *name)
{
    uint32_t id = find_id(snapshot, key_of_name(name, KEY_SERVICE));

    return id == ID_NONE ? NULL : snapshot->targets[id].service;
}

uint32_t snapshot_backend_id(const struct snapshot *snapshot, const char *service,
                             const struct endpoint *endpoint)
{
    return find_id(snapshot, key_of_backend(service, endpoint));
}

uint32_t snapshot_rule_id(const struct snapshot *snapshot, const char *name, bool nat64)
{
    return find_id(snapshot, key_of_name(name, nat64 ? KEY_NAT64 : KEY_SNAT));
}

static bool take_id(struct compiler *compiler, enum id_range range, uint32_t parent, uint32_t *id,
                    struct error *error)
{
    uint32_t *lowest = &compiler->lowest_free[range];

    while (*lowest < id_ranges[range].end && compiler->ids[*lowest].taken)
        ++*lowest;
    if (*lowest == id_ranges[range].end)
        return fail(error, "more than %u %s, counting removed ones that still have flows",
                    id_ranges[range].end - id_ranges[range].first, id_ranges[range].what);
    *id = *lowest;
    compiler->ids[*id] = (struct id_record){.taken = true, .parent = parent};
    if (range == IDS_OF_SERVICES)
        compiler->runtime.services[*id] = (struct service_runtime){0};
    else
        compiler->runtime.backends[*id] = (struct backend_runtime){0};
    if (parent != ID_NONE)
        compiler->ids[parent].children++;
    if (*id >= compiler->id_limit)
        compiler->id_limit = *id + 1;
    return true;
}

bool compile_assign_id(struct compilation *c, struct key key, uint32_t parent, bool renew,
                       uint32_t *id)
{
    struct backend_runtime *states = c->compiler->runtime.backends;
    enum id_range range =
        key.number == KEY_SERVICE || key.number == KEY_PROTECT ? IDS_OF_SERVICES : IDS_OF_OTHERS;
    uint32_t former = *id = find_id(c->previous, key);

    if ((former == ID_NONE || renew) && !take_id(c->compiler, range, parent, id, c->error))
        return false;
    if (former != ID_NONE && renew)
        states[*id] = states[former];
    key_map_add(&c->compiled->ids, key, *id);
    return true;
}

static void target_service(struct target *targets, const struct service *service)
{
    struct target target = {.service = service,
                            .timeouts = &service->timeouts,
                            .reset_on_timeout = service->options.reset_on_timeout};

    targets[service->id] = target;
    target.parent_id = service->id;
    for (uint32_t i = 0; i < service->backend_count; i++) {
        target.backend = &service->backends[i];
        targets[target.backend->id] = target;
    }
}

static void target_present(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;
    struct target *targets = snapshot->targets;

    targets[ID_NONE].timeouts = &snapshot->timeouts;
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        targets[snapshot->pools[i].id].timeouts = &snapshot->timeouts;
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        target_service(targets, &snapshot->services[i]);
    for (uint32_t i = 0; i < snapshot->protect_rule_count; i++) {
        const struct protect_rule *rule = &snapshot->protect_rules[i];

        targets[rule->id].timeouts = &snapshot->timeouts;
        snapshot->statuses[rule->id].proxying = rule->synproxy == SYNPROXY_ALWAYS;
    }
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        targets[rule->id] = (struct target){.rule = rule,
                                            .timeouts = &rule->timeouts,
                                            .translates_source = true,
                                            .reset_on_timeout = rule->options.reset_on_timeout};
    }
}

static int compare_tombstone(const void *id, const void *tombstone)
{
    return (int)*(const uint32_t *)id - (int)((const struct tombstone *)tombstone)->id;
}

static const struct tombstone *tombstone_of(const struct snapshot *snapshot, uint32_t id)
{
    const struct compiled *compiled = compiled_of(snapshot);

    if (!compiled->tombstone_count)
        return NULL;
    return bsearch(&id, compiled->tombstones, compiled->tombstone_count, sizeof(struct tombstone),
                   compare_tombstone);
}

/* For something that the previous snapshot was the last to have. */
static bool leaves_gracefully(const struct compilation *c, const struct target *before)
{
    const struct service *service =
        before->backend ? c->snapshot->targets[before->service->id].service : NULL;

    return c->removed == TEARDOWN_GRACEFUL || (service && service_moved(before->service, service));
}

struct remains snapshot_remains(const struct snapshot *snapshot, uint32_t id)
{
    const struct target *target = &snapshot->targets[id];
    const struct tombstone *tombstone = tombstone_of(snapshot, id);
    bool dnat = tombstone ? tombstone->remains.dnat
                          : target->backend && target->service->options.mode == MODE_DNAT;
    struct remains remains = {*target->timeouts, snapshot->statuses[id].teardown,
                              target->reset_on_timeout, dnat};

    if (!tombstone && remains.teardown != TEARDOWN_NOW)
        remains.teardown = is_watched_tcp(snapshot, id) ? TEARDOWN_IF_SILENT : TEARDOWN_GRACEFUL;
    return remains;
}

static void name_backend(struct tombstone *tombstone, const char *service,
                         const struct endpoint *endpoint)
{
    tombstone->address = endpoint->addr;
    tombstone->service = key_of_name(service, KEY_SERVICE);
    tombstone->backend = key_of_backend(service, endpoint);
}

uint32_t compiler_add_removed(struct compiler *compiler, const struct removed_owner *owner)
{
    struct tombstone tombstone = {.remains = owner->remains, .is_rule = owner->is_rule};
    bool is_backend = owner->service != ID_NONE;
    struct error error;

    if (!take_id(compiler, is_backend || owner->is_rule ? IDS_OF_OTHERS : IDS_OF_SERVICES,
                 owner->service, &tombstone.id, &error))
        return ID_NONE;
    if (is_backend)
        name_backend(&tombstone, owner->name, &owner->endpoint);
    compiler->ids[tombstone.id].added = xmemdup(&tombstone, 1, sizeof(tombstone));
    return tombstone.id;
}

struct remains *compiler_added_remains(struct compiler *compiler, uint32_t id)
{
    return compiler->ids[id].added ? &compiler->ids[id].added->remains : NULL;
}

static struct tombstone tombstone_from_previous(const struct compilation *c, uint32_t id)
{
    if (id >= c->previous->target_count) /* it was never published */
        return (struct tombstone){id, .remains = {c->snapshot->timeouts, .teardown = TEARDOWN_NOW}};

    const struct target *before = &c->previous->targets[id];
    const struct tombstone *earlier = tombstone_of(c->previous, id);
    struct tombstone tombstone =
        earlier ? *earlier : (struct tombstone){id, .is_rule = before->translates_source};

    tombstone.remains = snapshot_remains(c->previous, id);
    if (before->backend)
        name_backend(&tombstone, before->service->name, &before->backend->options.endpoint);
    if (!earlier && !leaves_gracefully(c, before))
        tombstone.remains.teardown = TEARDOWN_NOW;
    return tombstone;
}

static void target_removed(struct compilation *c, uint32_t id, struct tombstone *tombstone)
{
    struct id_record *record = &c->compiler->ids[id];
    const struct service *service = c->snapshot->targets[record->parent].service;

    *tombstone = record->added ? *record->added : tombstone_from_previous(c, id);
    free(record->added);
    record->added = NULL;
    if (service)
        tombstone->remains.timeouts = service->timeouts;
    c->snapshot->targets[id] = (struct target){
        .timeouts = &tombstone->remains.timeouts,
        .reset_on_timeout = tombstone->remains.reset_on_timeout,
        .translates_source = tombstone->is_rule,
        .parent_id = record->parent,
    };
    c->snapshot->statuses[id].teardown = tombstone->remains.teardown;
}

static void target_absent(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;
    struct compiled *compiled = c->compiled;
    size_t removed = 0;

    for (uint32_t id = 0; id < snapshot->target_count; id++)
        removed += !snapshot->targets[id].timeouts && c->compiler->ids[id].taken;
    compiled->tombstones = own_block(c, xcalloc(removed, sizeof(struct tombstone)));
    for (uint32_t id = 0; id < snapshot->target_count; id++) {
        if (snapshot->targets[id].timeouts)
            continue;
        snapshot->targets[id].timeouts = &snapshot->timeouts;
        snapshot->statuses[id].teardown = TEARDOWN_NOW;
        if (c->compiler->ids[id].taken)
            target_removed(c, id, &compiled->tombstones[compiled->tombstone_count++]);
    }
}

/* Of what is present under this key, or else has just left. */
static uint32_t latest_id(const struct compilation *c, struct key key)
{
    uint32_t id = find_id(c->snapshot, key);

    return id == ID_NONE ? find_id(c->previous, key) : id;
}

/* A backend that came back, or whose service moved, has a new id while its old flows run on. */
static void tie_tombstone(struct compilation *c, const struct tombstone *tombstone)
{
    struct id_status *statuses = c->snapshot->statuses;
    uint32_t backend = latest_id(c, tombstone->backend), service = latest_id(c, tombstone->service);

    if (statuses[backend].teardown == TEARDOWN_NOW || statuses[service].teardown == TEARDOWN_NOW)
        statuses[tombstone->id].teardown = TEARDOWN_NOW;
    c->snapshot->targets[tombstone->id].successor_id = find_id(c->snapshot, tombstone->backend);
}

/* An id that has been freed or newly taken has no flows, and one that was ending has none left. */
static bool flows_are_affected(const struct compilation *c)
{
    for (uint32_t id = 0; id < c->previous->target_count; id++) {
        const struct target *before = &c->previous->targets[id], *now = &c->snapshot->targets[id];
        enum teardown teardown = c->previous->statuses[id].teardown;
        bool unnamed = id != ID_NONE && !before->service && !before->rule;

        if (unnamed && (teardown == TEARDOWN_NOW || !tombstone_of(c->snapshot, id)))
            continue;
        /* A backend that is removed keeps this teardown, but now for TCP alone. */
        if (teardown == TEARDOWN_IF_SILENT && before->backend && !now->backend)
            return true;
        if (teardown != c->snapshot->statuses[id].teardown ||
            memcmp(before->timeouts, now->timeouts, sizeof(struct timeouts)) != 0)
            return true;
    }
    return false;
}

void compile_targets(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;

    snapshot->target_count = c->compiler->id_limit;
    snapshot->targets = own_block(c, xcalloc(snapshot->target_count, sizeof(struct target)));
    snapshot->statuses = xcalloc(snapshot->target_count, sizeof(struct id_status));
    target_present(c);
    snapshot_share_schedules(snapshot, c->previous);
    for (uint32_t i = 0; i < snapshot->service_count; i++) {
        compile_status(snapshot, c->config, &c->compiler->runtime, &snapshot->services[i]);
        compile_slow_start(snapshot, c->previous, &snapshot->services[i],
                           c->compiler->runtime.now_ms);
    }
    target_absent(c);
    for (uint32_t i = 0; i < c->compiled->tombstone_count; i++)
        tie_tombstone(c, &c->compiled->tombstones[i]);
    compile_status_finish(c->compiled);
    snapshot->flows_serial = !c->previous->serial || flows_are_affected(c)
                                 ? snapshot->serial
                                 : c->previous->flows_serial;
}

/* Only what a snapshot has now is live; a failed backend is not, but still has its name. */
static bool snapshot_uses(const struct snapshot *snapshot, uint32_t id)
{
    if (id >= snapshot->target_count)
        return false;
    if (snapshot->targets[id].service || snapshot->targets[id].rule)
        return true;
    return snapshot->statuses[id].teardown == TEARDOWN_NONE && !tombstone_of(snapshot, id);
}

/*
 * No worker can take the id from a snapshot any more, so the sum only falls. It wraps, in case a
 * flow is counted in on one worker and out on another.
 */
static bool flows_hold(const struct accounts *accounts, uint32_t id)
{
    uint32_t flows = 0;

    for (unsigned worker = 0; worker < accounts->workers; worker++)
        flows += __atomic_load_n(&accounts->of_worker[worker][id].flows, __ATOMIC_ACQUIRE);
    return flows != 0;
}

static void free_id(struct compiler *compiler, const struct accounts *accounts, uint32_t id)
{
    uint32_t *lowest =
        &compiler->lowest_free[id < SERVICE_IDS_MAX ? IDS_OF_SERVICES : IDS_OF_OTHERS];
    uint32_t parent = compiler->ids[id].parent;

    for (unsigned worker = 0; worker < accounts->workers; worker++)
        accounts->of_worker[worker][id] = (struct account){0};
    if (parent != ID_NONE)
        compiler->ids[parent].children--;
    free(compiler->ids[id].added);
    compiler->ids[id] = (struct id_record){0};
    if (id < *lowest)
        *lowest = id;
}

bool compiler_reclaim(struct compiler *compiler, const struct snapshot *current,
                      const struct accounts *accounts, bool (*release)(void *context, uint32_t id),
                      void *context)
{
    bool any = false;

    /* Downwards, so that backends go before their service. */
    for (uint32_t id = compiler->id_limit - 1; id > ID_NONE; id--) {
        const struct id_record *record = &compiler->ids[id];

        if (record->taken && !record->children && !snapshot_uses(current, id) &&
            !flows_hold(accounts, id) && release(context, id)) {
            free_id(compiler, accounts, id);
            any = true;
        }
    }
    return any;
}
