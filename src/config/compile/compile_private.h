/* What the compile*.c files share. */
#pragma once

#include "weir/config/compile.h"
#include "weir/net/keyed_hash.h"

#include "key_map.h"

/* What the flows of a removed thing still need. */
struct tombstone {
    uint32_t id;
    struct remains remains; /* the snapshot's status has the latest teardown */
    bool is_rule;
    struct addr address;         /* of a backend */
    struct key service, backend; /* by which a backend is known again; else zero */
};

/* Every snapshot is the first member of one of these. */
struct compiled {
    struct snapshot snapshot;
    /* The one that compile() made. It owns all but the statuses and schedules of its updates. */
    struct compiled *origin;
    unsigned references;          /* of an origin, itself included */
    struct key_map ids;           /* of all that has a name */
    LIST(void *) blocks, tables;  /* memory and prefix tables that are freed with it */
    struct tombstone *tombstones; /* by rising id */
    uint32_t tombstone_count;
    LIST(struct retired_address) peer_shares; /* the pools' addresses of other nodes */
    uint64_t routing_digest;
};

static inline const struct compiled *compiled_of(const struct snapshot *snapshot)
{
    return (const struct compiled *)snapshot;
}

struct compilation {
    struct compiler *compiler;
    const struct config *config;
    const struct snapshot *previous; /* an empty one at first */
    struct compiled *compiled;
    struct snapshot *snapshot;
    enum teardown removed;
    struct error *error;
};

struct id_record {
    bool taken;
    uint32_t parent;         /* a backend's service */
    uint32_t children;       /* a service's backends that are still taken */
    struct tombstone *added; /* by compiler_add_removed(), until a snapshot has it */
};

enum id_range { IDS_OF_SERVICES, IDS_OF_OTHERS, ID_RANGES };

struct compiler {
    struct host_facts facts;
    uint32_t lowest_free[ID_RANGES];       /* none is free below this */
    uint32_t id_limit;                     /* none is taken from here on */
    const struct retired_address *retired; /* or NULL, for those of the previous snapshot */
    size_t retired_count;
    struct id_record ids[IDS_MAX];
    struct runtime runtime;
};

/* A rule that moves between `snat` and `nat64` is another rule. Lower numbers are backends' ports.
 */
enum key_kind { KEY_SERVICE = UINT16_MAX + 1, KEY_POOL, KEY_SNAT, KEY_NAT64, KEY_PROTECT };

struct key key_of_backend(const char *service, const struct endpoint *endpoint);
/*
 * Gives the id that the key had in the previous snapshot, or a new one if it had none or `renew` is
 * set. `parent` is a backend's service. Fails when the ids are used up.
 */
bool compile_assign_id(struct compilation *c, struct key key, uint32_t parent, bool renew,
                       uint32_t *id);

/* The steps, in the order in which they run. */
void compile_ports(struct compilation *c);
void compile_routes(struct compilation *c);
void compile_static_neighbors(struct compilation *c);
bool compile_pools(struct compilation *c);
bool compile_nat_rules(struct compilation *c);
bool compile_services(struct compilation *c);
void compile_static_rules(struct compilation *c);
void compile_targets(struct compilation *c);
void compile_addresses(struct compilation *c);
void compile_pool_sizes(struct snapshot *snapshot);
void compile_port_forwards(struct compilation *c);
void compile_firewall(struct compilation *c);
bool compile_protect(struct compilation *c);
uint64_t compile_routing_digest(const struct compilation *c);
void compile_retired(struct compilation *c);
void compile_preresolved(struct compilation *c);
void compile_announced(struct compilation *c);
void compile_vrrp(struct compilation *c);
void compile_groups(struct compilation *c);
void compile_routing_serial(struct compilation *c);

/* For compile() and compile_update() alike: the gateways' states and the learned routes. */
void compile_route_state(struct snapshot *snapshot, const struct snapshot *previous,
                         const struct runtime *runtime);
void route_state_free(struct snapshot *snapshot);

/* compile_status.c, for compile() and compile_update() alike. */
void snapshot_share_schedules(struct snapshot *snapshot, const struct snapshot *previous);
void compile_status(struct snapshot *snapshot, const struct config *config,
                    const struct runtime *runtime, const struct service *service);
/* What follows from the statuses of all services. */
void compile_status_finish(struct compiled *compiled);
bool is_watched_tcp(const struct snapshot *snapshot, uint32_t id);

/* compile_slow_start.c, after compile_status(). */
void compile_slow_start(struct snapshot *snapshot, const struct snapshot *previous,
                        const struct service *service, uint64_t now_ms);

enum timeout_defaults { DEFAULTS_OF_SERVICES, DEFAULTS_OF_GATEWAYS };

struct timeouts compile_timeouts(const struct timeouts *own, const struct config *config,
                                 enum timeout_defaults defaults);

/* Chains one more piece into a digest. The piece must have no padding. */
void absorb(uint64_t *digest, const void *piece, size_t size);
void absorb_prefixes(uint64_t *digest, const struct prefix *prefixes, size_t count);

size_t snapshot_backend_count(const struct snapshot *snapshot);
/* True if the flows of the one are no longer such as the other would make. */
bool service_moved(const struct service *before, const struct service *now);

/* These give the snapshot what it must free. */
static inline void *own_block(struct compilation *c, void *block)
{
    return *APPEND(c->compiled->blocks) = block;
}

static inline struct prefix_table *own_table(struct compilation *c, struct prefix_table *table)
{
    return table ? *APPEND(c->compiled->tables) = table : NULL;
}

/* Builds a table, and frees the entries. */
static inline struct prefix_table *table_from(struct compilation *c, struct prefix_entry *entries,
                                              size_t count)
{
    struct prefix_table *table = own_table(c, prefix_table_build(entries, count));

    free(entries);
    return table;
}
