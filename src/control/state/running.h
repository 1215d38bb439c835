/* What runs, which is a configuration and run-time state, and the one way to change it. */
#pragma once

#include "weir/io/dataplane.h"

#include "id_names.h"
#include "problems.h"

struct service_ids {
    const uint32_t *items;
    size_t count;
};

/* `updated` is NULL after a commit of the whole configuration. */
typedef void commit_callback(void *context, const struct service_ids *updated);

struct commit_listener {
    commit_callback *callback;
    void *context;
};

struct replaced_snapshot {
    struct snapshot *snapshot;
    struct grace grace;
};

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
    struct runtime *runtime;
    struct dataplane *dataplane;
    struct engines *engines;
    struct compiler *compiler;
    struct registry *registry;
    struct retired_watch retired;
    struct problem_record problems[PROBLEM_COUNT];
    uint64_t naming_until_ms; /* what commits for the removed owners of peers' flows have cost */
    uint64_t committed_ms;    /* by the engines' clock: no worker had the last commit before */
    uint64_t leavers_due_ms;  /* when to remove the backends that stay only to drain, or zero */
    bool launched;            /* so a backend that comes now is not one of the start's */
    LIST(struct commit_listener) listeners;
    LIST(struct replaced_snapshot) replaced; /* by updates, until no worker uses them */

    /* The daemon's other parts, for commands and metrics to find. See lifecycle.h. */
    struct health *health;
    struct paths *paths;
    struct announcer *announcer; /* NULL unless routes are announced */
    struct pair *pair;           /* NULL without `vrrp` */
    struct cluster *cluster;     /* or NULL */
    struct relay *relay;         /* in a cluster, while the event loop runs */
    struct event_hub *event_hub; /* while the event loop runs */
    struct state_file *state_file;
    struct nat_log *nat_log; /* while the workers run */
    struct kernel_routes *kernel_routes;
    struct dns *dns; /* while the event loop runs */
    struct uploads *uploads;
};

/* Opens the devices, and publishes the configuration. Close it even after a failure. */
bool running_open(struct running *running, struct error *error);
void running_close(struct running *running);

/* The callback runs after every later commit and update, and must make none itself. */
void running_subscribe(struct running *running, commit_callback *callback, void *context);

/* A copy to be shown, compared or saved, in which drains by command stand as `drain: true`. */
struct config *running_export(const struct running *running);
/* The same of a configuration that may follow: what running_export() would give then. */
struct config *running_export_next(const struct running *running, const struct config *next);
/* A copy to be edited, with only the backends that a file or a command has given. */
struct config *running_draft(const struct running *running);

/* After an operator's change: lets the peers compare their configurations with this one. */
void running_share_digest(const struct running *running);

/*
 * Takes a changed copy of the configuration, or NULL for none, and returns once every worker
 * follows it. Its names keep their records. The flows of what it no longer has end as `removed`
 * says. After a failure nothing has changed.
 */
bool running_commit(struct running *running, struct config *draft, enum teardown removed,
                    struct error *error);
/* The same with TEARDOWN_GRACEFUL, but the backends that it takes away first answer over UDP. */
bool running_commit_draining(struct running *running, struct config *draft, struct error *error);
/* Removes those, once it is time. */
void running_remove_leavers(struct running *running);
/* Whether the devices would take it. Changes nothing. */
bool running_admits(const struct running *running, const struct config *draft, struct error *error);
/*
 * Publishes what has been changed in these services' run-time state, weights and drains, and
 * compiles nothing else. With `wait`, it returns once every worker follows it.
 */
void running_update(struct running *running, const struct service_ids *services, bool wait);
/* Frees the snapshots that the workers have left. True if they have left all. */
bool running_free_replaced(struct running *running);
/* Gives the workers a moment to follow the updates that did not wait. */
void running_await_updates(struct running *running);

/* For a number that may be from before a reload. */
static inline const char *running_port_name(const struct running *running, unsigned port)
{
    return port < running->snapshot->port_count ? running->snapshot->ports[port].name : "";
}

/* The rest take the id of a backend that the configuration has. */
struct config_backend *running_backend(const struct running *running, uint32_t id);
/* The name that has given it, or NULL. */
const char *running_backend_dns(const struct running *running, uint32_t id);
/* By its health check. */
bool running_is_down(const struct running *running, uint32_t id);
/* By the configuration, or by command. */
enum drain running_drain(const struct running *running, uint32_t id);

static inline bool running_is_draining(const struct running *running, uint32_t id)
{
    return running_drain(running, id) != DRAIN_NONE;
}

/* The persistent clients that would still come to it. */
uint64_t running_kept_clients(const struct running *running, uint32_t id);
/* True if it is drained, with no open flow or such client. The first time, the log says so. */
bool running_check_drain(struct running *running, uint32_t id);
