/*
 * What the control core remembers of each id. Unlike a snapshot, it still knows a removed backend
 * while flows hold its id, and what that backend carried once they no longer do.
 */
#pragma once

#include "weir/engine/engines.h"

enum entry_kind { ENTRY_UNUSED, ENTRY_SERVICE, ENTRY_BACKEND, ENTRY_RULE };

struct traffic_sum {
    uint64_t packets[SIDES], bytes[SIDES];
};

struct id_entry {
    enum entry_kind kind;
    char *name;               /* of a service or rule */
    bool nat64;               /* of a rule */
    uint32_t service;         /* of a backend */
    struct endpoint endpoint; /* of a backend */
    char *owner_text;         /* as listings give it, once one has */
    uint64_t emptied_ns;      /* when it was first seen removed and without flows, or 0 */
    uint64_t named_ms;        /* when it was last given to a peer's flow on its way to a worker */
    bool drained;             /* of a backend: the end of its drain has been logged */
    struct backend_history *history; /* see health/history.h */
    /* Starts at a service, and leads through its removed backends to ID_NONE. */
    uint32_t next_removed;
    /* Likewise from a backend, through the ids that it had before. */
    uint32_t next_former;
};

struct service_entry {
    struct traffic_sum reclaimed;
    uint64_t proxy_switches; /* by `synproxy: auto`, on or off */
};

struct registry {
    struct id_entry entries[IDS_MAX];
    struct service_entry services[SERVICE_IDS_MAX];
    uint32_t id_limit; /* no entry from here on has been used */
};

/* Takes NULL too. A zeroed registry is an empty one. */
void registry_free(struct registry *registry);

/* For an id that no snapshot will name. `name` is NULL for a backend; the caller adds the rest. */
struct id_entry *registry_enter(struct registry *registry, uint32_t id, enum entry_kind kind,
                                const char *name);
/* After a snapshot has been published, and after ids have been reclaimed. */
void registry_follow(struct registry *registry, const struct snapshot *snapshot);
/* Before the id's account is zeroed. */
void registry_reclaim(struct registry *registry, uint32_t id, const struct account *account);

/* Whether a service or rule has this name, or had it and may still own flows. */
bool registry_has_name(const struct registry *registry, enum entry_kind kind, const char *name);

void traffic_add(struct traffic_sum *sum, const struct account *account);
/* All that the service has carried, whatever has become of its backends. */
struct traffic_sum registry_traffic(const struct registry *registry, const struct engines *engines,
                                    const struct service *service);

/* With the flows from before a reload gave the backend a new id. */
struct account registry_account(const struct registry *registry, const struct engines *engines,
                                uint32_t backend);
/* The open flows of a backend that the configuration no longer has. */
uint64_t registry_open_of_removed(const struct registry *registry, const struct engines *engines,
                                  const char *service, const struct endpoint *endpoint);
