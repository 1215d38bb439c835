#include "running.h"

#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"
#include "weir/engine/inspect.h"

#include "control/events/event_hub.h"
#include "control/ha/route_announce.h"
#include "control/persist/state_file.h"
#include "retired.h"

bool running_start(struct running *running, const char *path, struct config *config,
                   struct event_base *events, struct error *error)
{
    *running = (struct running){.path = path, .on_disk = config, .config = config_copy(config)};
    if (!state_file_open(running, events, error))
        return false;
    running->dataplane = dataplane_open(running->config, error);
    if (!running->dataplane)
        return false;
    running->engines = dataplane_engines(running->dataplane);
    running->compiler = compiler_create(dataplane_facts(running->dataplane));
    running->snapshot = compile(running->compiler, running->config, NULL, FATE_FINISH, error);
    if (!running->snapshot)
        return false;
    running->registry = registry_create();
    registry_follow(running->registry, running->snapshot);
    if (!dataplane_publish(running->dataplane, running->snapshot, error) ||
        !state_file_restore(running, error))
        return false;
    if (config_has_cluster(running->config)) {
        running->cluster =
            cluster_create(events, running->dataplane, running->config, running->snapshot, error);
        if (!running->cluster)
            return false;
    }
    return true;
}

bool running_launch(struct running *running, struct error *error)
{
    if (!dataplane_start(running->dataplane, error))
        return false;
    state_file_take_over(running);
    return true;
}

bool running_finish(struct running *running, struct error *error)
{
    if (running->dataplane)
        dataplane_stop(running->dataplane);
    return state_file_save(running, error);
}

static void on_verdicts(void *context)
{
    struct running *running = context;
    struct config *draft = running_draft(running);
    struct error error;

    health_mark(running->health, draft);
    if (!running_commit(running, draft, FATE_END, &error))
        log_error("cannot act on health checks: %s", error.text);
}

static void on_paths(void *context)
{
    struct running *running = context;

    health_review_paths(running->health);
    announcer_follow(running->announcer);
}

void running_check_health(struct running *running, struct event_base *events)
{
    running->paths = paths_create(events, running->dataplane, running->snapshot,
                                  running->config->announce.enabled, on_paths, running);
    running->health = health_create(events, on_verdicts, running);
    health_use_paths(running->health, running->paths);
    health_follow(running->health, running->config);
}

void running_stop(struct running *running)
{
    health_free(running->health);
    paths_free(running->paths);
    cluster_free(running->cluster);
    dataplane_close(running->dataplane);
    state_file_close(running->state_file);
    snapshot_free(running->snapshot);
    compiler_free(running->compiler);
    registry_free(running->registry);
    config_free(running->config);
    config_free(running->on_disk);
    *running = (struct running){0};
}

struct config *running_draft(const struct running *running)
{
    return config_copy(running->config);
}

bool running_commit(struct running *running, struct config *draft, enum fate removed,
                    struct error *error)
{
    struct snapshot *snapshot =
        compile(running->compiler, draft, running->snapshot, removed, error);

    if (!snapshot || !dataplane_publish(running->dataplane, snapshot, error)) {
        snapshot_free(snapshot);
        config_free(draft);
        return false;
    }
    snapshot_free(running->snapshot);
    config_free(running->config);
    running->snapshot = snapshot;
    running->config = draft;
    registry_follow(running->registry, snapshot);
    if (running->cluster)
        cluster_follow(running->cluster, draft, snapshot);
    if (running->health) {
        paths_follow(running->paths, snapshot);
        health_follow(running->health, draft);
    }
    retired_settle_soon(running);
    announcer_follow(running->announcer);
    return true;
}

struct reclaiming {
    struct running *running;
    bool any;
};

static bool release_id(void *context, uint32_t id)
{
    struct reclaiming *reclaiming = context;
    struct running *running = reclaiming->running;
    struct entry *entry = &running->registry->entries[id];
    struct account account = engines_account(running->engines, id);

    /* What its flows and packets have left in a feed is named only when it is read. */
    if (!entry->emptied_ns)
        entry->emptied_ns = clock_ns(CLOCK_MONOTONIC);
    if (!event_hub_has_read(running->event_hub, entry->emptied_ns))
        return false;
    engines_forget_service(running->engines, id);
    registry_reclaim(running->registry, id, &account);
    reclaiming->any = true;
    return true;
}

void running_reclaim(struct running *running)
{
    struct reclaiming reclaiming = {running, false};

    compiler_reclaim(running->compiler, running->snapshot, engines_accounts(running->engines),
                     release_id, &reclaiming);
    if (reclaiming.any)
        registry_follow(running->registry, running->snapshot);
}

bool running_check_drain(struct running *running, size_t service, size_t backend)
{
    const struct config_service *settings = &running->config->services.items[service];
    uint32_t id = running->snapshot->services[service].backends[backend].id;
    struct entry *entry = &running->registry->entries[id];
    bool drained = settings->backends.items[backend].drain &&
                   registry_account(running->registry, running->engines, id).open == 0;

    if (drained && !entry->drained)
        log_info("service %s: backend %s has finished draining", settings->name,
                 backend_text(&entry->endpoint).text);
    entry->drained = drained;
    return drained;
}
