/* The configuration that runs, and the one way to change it. */
#pragma once

#include "weir/cluster/cluster.h"

#include "control/health/health.h"
#include "control/health/paths.h"
#include "id_names.h"

/* What the workers had found when the retired addresses were last settled. */
struct retired_watch {
    uint64_t changes;
    size_t count;
    bool settling;
};

struct running {
    const char *path;
    struct config *on_disk; /* the file as it was last loaded or saved */
    /* Services, backends, pools, ports and rules have the same indexes in these two. */
    struct config *config;
    struct snapshot *snapshot;
    struct dataplane *dataplane;
    struct engines *engines;
    struct compiler *compiler;
    struct registry *registry;
    struct health *health;
    struct paths *paths;
    struct announcer *announcer; /* NULL unless routes are announced */
    struct cluster *cluster;     /* or NULL */
    struct event_hub *event_hub; /* while the event loop runs */
    struct state_file *state_file;
    bool node_drained; /* by `node drain` */
    struct retired_watch retired;
};

/* Takes the configuration, opens devices and restores. Finish and stop follow even a failure. */
bool running_start(struct running *running, const char *path, struct config *config,
                   struct event_base *events, struct error *error);
/* Starts the workers. A start that is given up before this leaves the state file as it was. */
bool running_launch(struct running *running, struct error *error);
/* Stops the workers, and saves the state file if there is one. */
bool running_finish(struct running *running, struct error *error);
void running_stop(struct running *running);

/* Starts the health checks, which follow every change and commit their own verdicts. */
void running_check_health(struct running *running, struct event_base *events);

/* A copy of the running configuration, to be changed and then committed or freed. */
struct config *running_draft(const struct running *running);

/*
 * Takes the draft, and returns once every worker follows it. The flows of what it no longer has get
 * the fate `removed`. After a failure nothing has changed.
 */
bool running_commit(struct running *running, struct config *draft, enum fate removed,
                    struct error *error);

/* Frees the ids of removed things whose flows have all ended. */
void running_reclaim(struct running *running);

/* True if the backend is drained and has no open flow. The first time, the log says so. */
bool running_check_drain(struct running *running, size_t service, size_t backend);
