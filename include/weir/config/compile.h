/* From a configuration and run-time state to a snapshot. */
#pragma once

#include "weir/base/error.h"
#include "weir/config/model.h"
#include "weir/config/runtime.h"
#include "weir/policy/account.h"
#include "weir/policy/snapshot.h"

/* What a snapshot needs that the file does not say. */
struct host_facts {
    struct mac device_macs[DEVICES_MAX]; /* for ports that name none */
    struct port_range host_ports;
    bool has_host; /* false offline, where no kernel stands behind a port */
};

/* Made-up MACs, Linux's default ephemeral ports and no host: for replay, benchmarks and tests. */
struct host_facts host_facts_offline(void);

/* Remembers ids from one snapshot to the next, and the run-time state that is kept by them. */
struct compiler;

struct compiler *compiler_create(const struct host_facts *facts);
void compiler_free(struct compiler *compiler);
struct runtime *compiler_runtime(struct compiler *compiler);

/*
 * Compiles the successor of `previous`, which is NULL at first. The flows of what has gone since
 * then end as `removed` says; a failed backend's, as its service's `on-down` does.
 * The snapshot's arrays of ports, pools, services, backends and rules are in the configuration's
 * order. Returns NULL if ids have run out. A result may be freed without having been published.
 */
struct snapshot *compile(struct compiler *compiler, const struct config *config,
                         const struct snapshot *previous, enum teardown removed,
                         struct error *error);
/*
 * Gives what compile() would, if nothing has changed since `previous` but the run-time state,
 * weights and drains of the services with these ids. It cannot fail.
 */
struct snapshot *compile_update(const struct compiler *compiler, const struct config *config,
                                const struct snapshot *previous, const uint32_t *services,
                                size_t count);
/* By its check: it has failed, or has yet to pass one under `initial: down`. */
static inline bool verdict_is_down(const struct config_health *check, struct health_verdict verdict)
{
    return check->type != HEALTH_NONE &&
           (verdict.failed || (check->initial == INITIAL_DOWN && !verdict.passed));
}

/* Whether fewer of its backends can serve than its `min-healthy` asks. Backups do not count. */
bool service_has_too_few(const struct config_service *source, const struct service *service,
                         const struct runtime *runtime);
void snapshot_free(struct snapshot *snapshot);

/* By name, in constant time. These give NULL or ID_NONE for what the snapshot does not have. */
const struct service *snapshot_service_named(const struct snapshot *snapshot, const char *name);
uint32_t snapshot_backend_id(const struct snapshot *snapshot, const char *service,
                             const struct endpoint *endpoint);
uint32_t snapshot_rule_id(const struct snapshot *snapshot, const char *name, bool nat64);

/*
 * An address that leaves the configuration is retired, and stays so in later snapshots. This names
 * the ones to keep instead, until it is called with NULL. The array stays the caller's.
 */
void compiler_set_retired(struct compiler *compiler, const struct retired_address *addresses,
                          size_t count);

/* What the flows of a backend or rule keep of it once it has been removed. */
struct remains {
    struct timeouts timeouts;
    enum teardown teardown;
    bool reset_on_timeout, dnat;
};

/* As they are, or as a reload that removed it now would leave them. */
struct remains snapshot_remains(const struct snapshot *snapshot, uint32_t id);

/* A service, backend or rule that an earlier run of weir had. */
struct removed_owner {
    const char *name; /* for a backend, its service's */
    bool is_rule;
    uint32_t service;         /* of a backend; else ID_NONE */
    struct endpoint endpoint; /* of a backend */
    struct remains remains;
};

/* Gives it an id, which the next snapshot has as a removed one. ID_NONE if ids have run out. */
uint32_t compiler_add_removed(struct compiler *compiler, const struct removed_owner *owner);
/* Until that snapshot is compiled, these can be changed. NULL for any other id. */
struct remains *compiler_added_remains(struct compiler *compiler, uint32_t id);

/* The FEATURE_ bits of the snapshot that this configuration gives. */
unsigned config_features(const struct config *config);

/*
 * Frees the ids that `current` does not use and no flow holds, and zeroes their accounts. Call it
 * only while every worker has `current`, and no successor waits to be published. `release` runs
 * before each id's accounts are zeroed, and keeps the id for a later call by returning false. A
 * service's turn comes after those of all its backends. True if it has freed any.
 */
bool compiler_reclaim(struct compiler *compiler, const struct snapshot *current,
                      const struct accounts *accounts, bool (*release)(void *context, uint32_t id),
                      void *context);

/*
 * Once `current` is published: forgets the verdicts and attacks that its configuration has no use
 * for, and the drains that it has taken over, so that a later change does not bring them back.
 */
void runtime_prune(struct runtime *runtime, const struct config *config,
                   const struct snapshot *current);
