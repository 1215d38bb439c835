/* Creates the parts that know nothing of each other, and ties them to the commit. */
#include "lifecycle.h"

#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/engine/vrrp.h"

#include "control/ha/route_announce.h"
#include "control/health/health.h"
#include "control/health/history.h"
#include "control/health/paths.h"
#include "control/persist/state_file.h"
#include "control/routes/kernel_routes.h"
#include "control/rpc/uploads.h"
#include "control/state/removed_owners.h"

static void tell_cluster(void *context, const struct service_ids *updated)
{
    struct running *running = context;

    (void)updated;
    cluster_follow(running->cluster, running->config, running->snapshot);
}

static bool join_cluster(struct running *running, struct event_base *events, struct error *error)
{
    if (!config_has_cluster(running->config))
        return true;
    running->cluster =
        cluster_create(events, running->dataplane, running->config, running->snapshot, error);
    if (!running->cluster)
        return false;
    cluster_set_owners(running->cluster, removed_owners(running));
    running_share_digest(running);
    running_subscribe(running, tell_cluster, running);
    return true;
}

/* The cluster comes before the state, whose copies need its numbers for their owners. */
bool running_start(struct running *running, const char *path, struct config *config,
                   struct event_base *events, struct error *error)
{
    *running = (struct running){.path = path,
                                .on_disk = config,
                                .config = config_copy(config),
                                .uploads = uploads_create()};
    if (!state_file_open(running, events, error) || !running_open(running, error) ||
        !kernel_routes_start(running, events, error) || !join_cluster(running, events, error) ||
        !state_file_restore(running, error))
        return false;
    kernel_routes_settle(running);
    return true;
}

bool running_launch(struct running *running, struct error *error)
{
    state_file_prepare(running);
    /* The election runs while the first journal is written, which can take seconds. */
    engines_set_vrrp_facts(running->engines,
                           &(struct vrrp_facts){.drained = running->runtime->node_drained});
    if (!dataplane_start(running->dataplane, error) || !state_file_take_over(running, error))
        return false;
    if (running->cluster)
        cluster_start(running->cluster);
    running->launched = true;
    return true;
}

static void on_verdicts(void *running, const uint32_t *services, size_t count)
{
    running_update(running, &(struct service_ids){services, count}, false);
}

static void on_paths(void *context)
{
    struct running *running = context;

    free(running->runtime->gateways.silent);
    running->runtime->gateways = paths_gateway_states(running->paths);
    if (!gateway_states_equal(&running->runtime->gateways, &running->snapshot->gateways))
        running_update(running, &(struct service_ids){0}, false);
    health_review_paths(running->health);
    announcer_follow(running->announcer);
}

static void tell_health(void *context, const struct service_ids *updated)
{
    struct running *running = context;

    (void)updated;
    paths_follow(running->paths, running->snapshot);
    health_follow(running->health, running->config, running->snapshot);
}

void running_check_health(struct running *running, struct event_base *events)
{
    running->paths = paths_create(events, running->dataplane, running->snapshot,
                                  running->config->announce.enabled, on_paths, running);
    running->health = health_create(events, running->runtime, running->paths, on_verdicts, running);
    health_follow(running->health, running->config, running->snapshot);
    running_subscribe(running, tell_health, running);
    history_start(running);
}

void running_stop(struct running *running)
{
    uploads_free(running->uploads);
    kernel_routes_free(running);
    health_free(running->health);
    paths_free(running->paths);
    cluster_free(running->cluster);
    running_close(running);
    state_file_close(running->state_file);
    *running = (struct running){0};
}
