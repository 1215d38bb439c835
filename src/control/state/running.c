/* The one commit, in its two sizes: a whole configuration, or the state of some services. */
#include "running.h"

#include <stdlib.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/config/resolved.h"
#include "weir/engine/inspect.h"

#include "dns_records.h"
#include "leavers.h"
#include "retired.h"

/* A stalled worker keeps replaced snapshots in memory. At so many, an update waits for it. */
enum { REPLACED_MAX = 64, PATIENCE_MS = 50 };

bool running_open(struct running *running, struct error *error)
{
    running->dataplane = dataplane_open(running->config, error);
    if (!running->dataplane)
        return false;
    running->engines = dataplane_engines(running->dataplane);
    running->compiler = compiler_create(dataplane_facts(running->dataplane));
    running->runtime = compiler_runtime(running->compiler);
    running->registry = xcalloc(1, sizeof(*running->registry));
    return running_commit(running, NULL, TEARDOWN_GRACEFUL, error);
}

void running_close(struct running *running)
{
    dataplane_close(running->dataplane);
    for (size_t i = 0; i < running->replaced.count; i++)
        snapshot_free(running->replaced.items[i].snapshot);
    free(running->replaced.items);
    free(running->listeners.items);
    snapshot_free(running->snapshot);
    compiler_free(running->compiler);
    registry_free(running->registry);
    config_free(running->config);
    config_free(running->on_disk);
}

void running_subscribe(struct running *running, commit_callback *callback, void *context)
{
    *APPEND(running->listeners) = (struct commit_listener){callback, context};
}

static void notify(const struct running *running, const struct service_ids *updated)
{
    for (size_t i = 0; i < running->listeners.count; i++)
        running->listeners.items[i].callback(running->listeners.items[i].context, updated);
}

struct config *running_export_next(const struct running *running, const struct config *next)
{
    struct config *config = config_copy(next);

    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[i];

        for (size_t j = 0; j < service->backends.count; j++) {
            struct config_backend *backend = &service->backends.items[j];
            uint32_t id =
                snapshot_backend_id(running->snapshot, service->name, &backend->options.endpoint);

            /* No file can hold the drain of one from DNS, so that stays the command's. */
            if (!backend->drain && config_backend_is_declared(backend) && id != ID_NONE)
                backend->drain = running->runtime->backends[id].drained;
        }
    }
    return config;
}

struct config *running_export(const struct running *running)
{
    return running_export_next(running, running->config);
}

struct config *running_draft(const struct running *running)
{
    struct config *draft = config_copy(running->config);

    config_unresolve(draft);
    return draft;
}

void running_share_digest(const struct running *running)
{
    if (!running->cluster)
        return;

    struct config *config = running_export(running);

    cluster_set_digest(running->cluster, config_digest(config));
    config_free(config);
}

static void note_time(struct running *running)
{
    running->runtime->now_ms = running->launched ? dataplane_now_ms(running->dataplane) : 0;
}

static bool commit(struct running *running, struct config *draft, enum teardown removed,
                   struct error *error)
{
    note_time(running);

    struct snapshot *previous = running->snapshot,
                    *snapshot = compile(running->compiler, draft ? draft : running->config,
                                        previous, removed, error);

    running->committed_ms = dataplane_now_ms(running->dataplane);
    if (!snapshot || (draft && !dataplane_add_ports(running->dataplane, draft, error)) ||
        !dataplane_publish(running->dataplane, snapshot, error)) {
        dataplane_remove_ports(running->dataplane, running->config);
        snapshot_free(snapshot);
        config_free(draft);
        return false;
    }
    running->snapshot = snapshot;
    if (draft) {
        config_free(running->config);
        running->config = draft;
        dataplane_remove_ports(running->dataplane, draft);
    }
    runtime_prune(running->runtime, running->config, snapshot);
    engines_forget_firewall_rules(running->engines, previous, snapshot);
    registry_follow(running->registry, snapshot);
    retired_settle_soon(running);
    notify(running, NULL);
    snapshot_free(previous);
    return true;
}

static bool commit_draft(struct running *running, struct config *draft, enum teardown removed,
                         bool drains, struct error *error)
{
    dns_records_carry(running, running->config, draft);

    bool has_leavers = leavers_carry(running, draft, drains);

    if (!commit(running, draft, removed, error))
        return false;
    if (!has_leavers)
        running->leavers_due_ms = 0;
    else if (!running->leavers_due_ms)
        running->leavers_due_ms = clock_ms() + UDP_DRAIN_MS;
    return true;
}

bool running_commit(struct running *running, struct config *draft, enum teardown removed,
                    struct error *error)
{
    return draft ? commit_draft(running, draft, removed, false, error)
                 : commit(running, NULL, removed, error);
}

bool running_commit_draining(struct running *running, struct config *draft, struct error *error)
{
    return commit_draft(running, draft, TEARDOWN_GRACEFUL, true, error);
}

/* Those that have left since the first get their turn in the next round, as all do after a failure.
 */
void running_remove_leavers(struct running *running)
{
    if (!running->leavers_due_ms || clock_ms() < running->leavers_due_ms)
        return;
    running->leavers_due_ms = clock_ms() + UDP_DRAIN_MS;
    running_commit(running, running_draft(running), TEARDOWN_GRACEFUL, &(struct error){0});
}

/* On a compiler of its own, which takes no ids, and without backends, whose schedules are slow. */
bool running_admits(const struct running *running, const struct config *draft, struct error *error)
{
    struct compiler *compiler = compiler_create(dataplane_facts(running->dataplane));
    struct config bare = *draft;

    bare.services.items = xcalloc(draft->services.count, sizeof(struct config_service));
    for (size_t i = 0; i < bare.services.count; i++) {
        bare.services.items[i] = draft->services.items[i];
        bare.services.items[i].backends.count = 0;
    }

    struct snapshot *snapshot = compile(compiler, &bare, NULL, TEARDOWN_GRACEFUL, error);
    bool admits = snapshot && dataplane_admits(running->dataplane, snapshot, error);

    snapshot_free(snapshot);
    free(bare.services.items);
    compiler_free(compiler);
    return admits;
}

void running_update(struct running *running, const struct service_ids *services, bool wait)
{
    struct replaced_snapshot *replaced = APPEND(running->replaced);

    note_time(running);
    replaced->snapshot = running->snapshot;
    running->snapshot = compile_update(running->compiler, running->config, running->snapshot,
                                       services->items, services->count);
    replaced->grace = dataplane_swap(running->dataplane, running->snapshot);
    notify(running, services);
    if (wait || running->replaced.count >= REPLACED_MAX)
        dataplane_await_grace(running->dataplane, &replaced->grace);
    running_free_replaced(running);
}

bool running_free_replaced(struct running *running)
{
    struct replaced_snapshot *replaced = running->replaced.items;
    size_t kept = 0;

    for (size_t i = 0; i < running->replaced.count; i++) {
        if (dataplane_grace_is_over(running->dataplane, &replaced[i].grace))
            snapshot_free(replaced[i].snapshot);
        else
            replaced[kept++] = replaced[i];
    }
    running->replaced.count = kept;
    return !kept;
}

void running_await_updates(struct running *running)
{
    for (unsigned ms = 0; ms < PATIENCE_MS && !running_free_replaced(running); ms++)
        usleep(1000);
}

struct config_backend *running_backend(const struct running *running, uint32_t id)
{
    const struct target *target = &running->snapshot->targets[id];
    size_t service = target->service - running->snapshot->services;

    return &running->config->services.items[service]
                .backends.items[target->backend - target->service->backends];
}

bool running_is_down(const struct running *running, uint32_t id)
{
    size_t service = running->snapshot->targets[id].service - running->snapshot->services;

    return verdict_is_down(
        config_check_of(&running->config->services.items[service], running_backend(running, id)),
        running->runtime->backends[id].verdict);
}

const char *running_backend_dns(const struct running *running, uint32_t id)
{
    size_t service = running->snapshot->targets[id].service - running->snapshot->services;
    unsigned source = running_backend(running, id)->source;

    return source ? running->config->services.items[service].dns_backends.items[source - 1].dns
                  : NULL;
}

enum drain running_drain(const struct running *running, uint32_t id)
{
    enum drain configured = running_backend(running, id)->drain;

    return configured ? configured : running->runtime->backends[id].drained;
}

uint64_t running_kept_clients(const struct running *running, uint32_t id)
{
    const struct service *service = running->snapshot->targets[id].service;

    return service->options.persistence.timeout_ms && running->snapshot->statuses[id].keeps_clients
               ? engines_backend_account(running->engines, id).clients
               : 0;
}

bool running_check_drain(struct running *running, uint32_t id)
{
    struct id_entry *entry = &running->registry->entries[id];
    bool drained = running_is_draining(running, id) &&
                   registry_account(running->registry, running->engines, id).open == 0 &&
                   !running_kept_clients(running, id);

    if (drained && !entry->drained)
        log_info("service %s: backend %s has finished draining",
                 running->snapshot->targets[id].service->name, backend_text(&entry->endpoint).text);
    entry->drained = drained;
    return drained;
}
