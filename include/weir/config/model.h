/*
 * A configuration, checked and with its defaults filled in. The control core keeps the running one,
 * changes it on command, and compiles it into snapshots.
 */
#pragma once

#include "weir/base/list.h"
#include "weir/net/prefix_table.h"
#include "weir/policy/deterministic.h"
#include "weir/policy/options.h"
#include "weir/policy/timeouts.h"

#define INDEX_NONE UINT32_MAX
#define DEFAULT_CONTROL_SOCKET "/run/weir/control.sock"
#define STATE_FILE_OFF "off"

/* Where something stands in the file, from 1. Zero for what a command added. */
struct place {
    uint32_t line, column;
};

struct prefix_list {
    struct prefix *items;
    size_t count;
    struct prefix_table *table; /* the same prefixes, built once and shared with snapshots */
};

enum device_kind {
    DEVICE_PCI,
    DEVICE_TAP,
    DEVICE_AF_PACKET,
    DEVICE_AF_XDP,
    DEVICE_VDEV,
    DEVICE_MEMIF,
    DEVICE_VLAN,
    DEVICE_BOND,
};

enum bond_mode { BOND_LACP, BOND_ACTIVE_BACKUP };
enum { BOND_MEMBERS_MAX = 8 };

struct config_device {
    enum device_kind kind;
    char *name; /* what follows the colon, a VLAN's parent port, or a bond's mode */
    LIST(struct config_device) members; /* of a bond */
    enum bond_mode mode;
};

/* A device's parts are a bond's members, and otherwise the device itself. */
static inline size_t config_part_count(const struct config_device *device)
{
    return device->kind == DEVICE_BOND ? device->members.count : 1;
}

static inline const struct config_device *config_part(const struct config_device *device,
                                                      size_t index)
{
    return device->kind == DEVICE_BOND ? &device->members.items[index] : device;
}

struct config_port {
    char *name;
    struct place place;
    struct config_device device;
    struct port_options options;
    LIST(struct prefix) addresses;
    LIST(struct addr) virtual_addresses;
    uint32_t vrrp_ids[FAMILIES]; /* IPv6's defaults to IPv4's, and that to `vrrp.id` */
    bool has_mac;
    struct mac mac;
    char *host_interface; /* NULL for `none` */
    LIST(struct host_opening) host_allow;
    bool is_vacant; /* see port_is_vacant() */
};

struct config_gateway {
    struct addr addr;
    uint32_t port;
    bool names_port; /* it is written ADDRESS%PORT */
};

struct config_route {
    struct prefix to, from;
    LIST(struct config_gateway) via;
    uint32_t port; /* INDEX_NONE if its gateways are on several */
    uint32_t metric;
};

/* A route without gateways has one path, whose address is unset. */
static inline size_t config_path_count(const struct config_route *route)
{
    return route->via.count ? route->via.count : 1;
}

static inline struct config_gateway config_path(const struct config_route *route, size_t index)
{
    return route->via.count ? route->via.items[index]
                            : (struct config_gateway){.port = route->port};
}

struct address_ranges {
    struct address_range *items;
    size_t count;
};

/* One node's part of a pool. */
struct config_share {
    uint32_t node;
    struct address_ranges addresses;
};

/* Has either addresses or shares. */
struct config_pool {
    char *name;
    struct place place;
    struct address_ranges addresses;
    LIST(struct config_share) shares;
    struct port_range ports;
    uint32_t node; /* follows from its users: see config_pool_node() */
};

struct config_pools {
    struct config_pool *items;
    size_t count;
    uint32_t *by_name; /* their indexes, in the order of their names */
};

/* These two show a pool's plain addresses as one share, which is `owner`'s. */
static inline size_t pool_share_count(const struct config_pool *pool)
{
    return pool->shares.count ? pool->shares.count : 1;
}

static inline struct config_share pool_share(const struct config_pool *pool, size_t index,
                                             uint32_t owner)
{
    return pool->shares.count ? pool->shares.items[index]
                              : (struct config_share){owner, pool->addresses};
}

struct config_node {
    char *name;
    struct place place;
    struct endpoint address;
    char *backup_name; /* or NULL */
    uint32_t backup;   /* index: the one that is named, or else the next */
};

enum health_type {
    HEALTH_NONE,
    HEALTH_TCP,
    HEALTH_HTTP,
    HEALTH_HTTPS,
    HEALTH_UDP,
    HEALTH_PING,
    HEALTH_DNS,
    HEALTH_SMTP,
    HEALTH_EXEC,
};

/* The types that a DNS check can ask for, with their numbers. */
#define QUERY_TYPES(X) \
    X(A, 1)            \
    X(NS, 2)           \
    X(CNAME, 5)        \
    X(SOA, 6) X(PTR, 12) X(MX, 15) X(TXT, 16) X(AAAA, 28) X(SRV, 33) X(RRSIG, 46) X(DNSKEY, 48)

enum query_type {
#define X(name, number) QUERY_##name,
    QUERY_TYPES(X)
#undef X
};

/* Of an `exec` check: its limits, and what is replaced in its words. */
enum { COMMAND_WORDS_MAX = 64, COMMAND_WORD_MAX = 1024 };
#define COMMAND_ADDRESS "$(WEIR_ADDRESS)"
#define COMMAND_PORT "$(WEIR_PORT)"

/* Text that may hold any byte. */
struct bytes {
    char *data;
    size_t size;
};

/* What becomes of the flows of a backend that has failed. */
enum on_down { ON_DOWN_KEEP, ON_DOWN_RESET };

/* Whose address a check goes to. */
enum health_target { CHECK_BACKEND, CHECK_SERVICE };
/* What a backend counts as until it has passed a check. */
enum health_initial { INITIAL_UNKNOWN, INITIAL_DOWN };

struct config_health {
    enum health_type type;
    uint32_t interval_ms, timeout_ms;
    uint32_t rise, fall;
    uint32_t port;                  /* 0: the backend's, else the service's first */
    char *path, *host;              /* HTTP and HTTPS; `host` is for SMTP too, and may be NULL */
    LIST(struct port_range) status; /* HTTP status codes that pass */
    struct bytes send;              /* TCP and UDP */
    struct bytes expect;            /* must occur in the body or the reply; may be empty */
    enum on_down on_down;
    enum health_target target;
    enum health_initial initial;
    bool verify;   /* HTTPS */
    char *ca_file; /* NULL for the system's */
    char *name;    /* DNS; may be NULL */
    enum query_type record;
    LIST(char *) command;                /* exec */
    char *user;                          /* may be NULL */
    LIST(struct port_range) exit_status; /* those that pass */
};

static inline bool health_has_port(const struct config_health *health)
{
    return health->type != HEALTH_NONE && health->type != HEALTH_PING;
}

struct config_backend {
    struct place place;
    struct backend_options options;
    uint32_t weight; /* 0 to 65535 */
    enum drain drain;
    uint32_t health_port;              /* 0: the check's */
    LIST(struct config_health) health; /* at most one, in place of the service's */
    /* The rest is run-time state, and zero in a backend that a file or a command has given. */
    uint16_t source;  /* which of the service's `dns_backends` gave it, from 1 */
    uint16_t tier;    /* of backups, those of the lowest tier are used */
    uint64_t left_ms; /* when it left its name or its service, to stay only while it drains */
};

/* No file, difference or digest shows any other. */
static inline bool config_backend_is_declared(const struct config_backend *backend)
{
    return !backend->source && !backend->left_ms;
}

/* An address that a name has, or has had. */
struct dns_record {
    struct endpoint endpoint;
    uint16_t priority, weight;
    uint32_t host;    /* a hash of the name that owns the address; see resolved.h for zero */
    uint64_t left_ms; /* when it left the answer, or zero */
};

struct dns_records {
    struct dns_record *items;
    size_t count;
};

struct config_dns_backend {
    struct config_backend settings; /* for each of its addresses */
    char *dns;                      /* the name in lower case, and its port */
    struct dns_records records;     /* run-time state */
};

struct config_service {
    char *name;
    struct place place;
    struct listens listen;
    struct service_options options;
    uint32_t pool;   /* index, or INDEX_NONE */
    uint32_t active; /* as written: see config_service_node() */
    struct timeouts timeouts;
    struct prefix_list allow, deny;
    struct config_health health;
    uint32_t min_healthy; /* 0 is the same as 1 */
    LIST(struct config_backend) backends;
    LIST(struct config_dns_backend) dns_backends;
};

/* For any of its backends. */
bool config_has_checks(const struct config_service *service);

static inline const struct config_health *config_check_of(const struct config_service *service,
                                                          const struct config_backend *backend)
{
    return backend->health.count ? backend->health.items : &service->health;
}

struct config_nat_rule {
    char *name;
    struct place place;
    struct nat_options options;
    uint32_t pool;   /* index */
    uint32_t active; /* as written: see config_rule_node() */
    struct prefix_list from, except;
    struct timeouts timeouts;
};

struct config_static_rule {
    char *name;
    struct place place;
    struct static_options options;
};

struct config_protect_rule {
    char *name;
    struct place place;
    LIST(struct prefix) to;
    LIST(uint32_t) out;
    enum synproxy_mode synproxy;
    struct synproxy_thresholds thresholds;
};

struct forwarding_pair {
    uint32_t from, to;
};

enum { PROTOCOL_ANY = 256 };

/* What a firewall rule allows or denies. Ports that are not named are 0 to 65535. */
struct traffic_kind {
    uint32_t protocol;
    struct port_range ports;
};

/* Has either `allow` or `deny`. Any other list that is empty matches everything. */
struct config_firewall_rule {
    char *name; /* or NULL */
    struct place place;
    LIST(uint32_t) from, to;
    LIST(struct prefix) source, destination;
    LIST(struct traffic_kind) allow, deny;
};

enum idle_mode { IDLE_SLEEP, IDLE_POLL };
enum hugepages { HUGEPAGES_AUTO, HUGEPAGES_REQUIRED, HUGEPAGES_OFF };

struct config {
    LIST(uint32_t) workers; /* the CPU of each; never empty */
    bool has_workers;       /* false if they were chosen from the affinity mask */
    enum idle_mode idle;
    struct {
        uint32_t cpu;
        bool has_cpu;
        char *socket;
        struct endpoint metrics; /* port 0 is off */
        char *state_file;        /* a path, STATE_FILE_OFF, or NULL for the default place */
    } control;
    struct {
        enum hugepages hugepages;
        uint32_t flows;
        uint32_t neighbors; /* for each worker */
        uint32_t fragments; /* held for reassembly by each worker */
    } memory;
    struct {
        LIST(struct config_node) nodes; /* sorted by name; empty without a cluster */
        uint32_t node;                  /* this one's index, or NO_NODE */
        char *key_file;
    } cluster;
    struct {
        struct vrrp_options options;
        LIST(struct addr) peers;
    } vrrp;
    struct {
        bool enabled;
        uint32_t table;
        uint32_t stall_ms, linger_ms;
    } announce;
    LIST(char *) eal_args;
    struct global_options options;

    LIST(struct config_port) ports; /* sorted by name at first; a reload keeps their indexes */
    uint32_t device_count;
    LIST(struct config_route) routes; /* with their ports filled in */
    struct {
        uint32_t table; /* 0 is off */
    } kernel_routes;
    LIST(struct static_neighbor) neighbors;
    bool forward_all;
    LIST(struct forwarding_pair) forwarding;
    LIST(struct config_firewall_rule) firewall;
    LIST(struct config_protect_rule) protect;

    LIST(struct endpoint) resolvers; /* empty for the system's; port 0 is DNS's own */
    struct config_pools pools;
    LIST(struct config_service) services;
    LIST(struct config_nat_rule) nat_rules; /* `snat` and `nat64` */
    LIST(struct config_static_rule) static_rules;
    struct {
        char *file;            /* or NULL */
        struct endpoint ipfix; /* port 0 is off */
    } nat_log;
    struct timeouts timeouts;
};

void config_free(struct config *config);

static inline bool config_has_cluster(const struct config *config)
{
    return config->cluster.nodes.count > 0;
}

static inline bool config_has_nat_log(const struct config *config)
{
    return config->nat_log.file || config->nat_log.ipfix.port;
}

static inline bool config_has_vrrp(const struct config *config)
{
    return config->vrrp.options.id;
}

/* Routers spread its traffic over the nodes, whereas a failover pair's goes to the master. */
static inline bool config_has_routed_cluster(const struct config *config)
{
    return config_has_cluster(config) && !config_has_vrrp(config);
}

/* The port that all of them have, and no other; else 0. */
uint16_t listens_only_port(const struct listens *listens);
/* Where a backend with no port is checked: the first that names its ports. NULL if none does. */
const struct listen *listens_first_named(const struct listens *listens);

/* The node on which it is active. NO_NODE for what is active on all, or in no routed cluster. */
uint32_t config_service_node(const struct config *config, const struct config_service *service);
uint32_t config_rule_node(const struct config *config, const struct config_nat_rule *rule);
uint32_t config_pool_node(const struct config *config, const struct config_pool *pool);

/* It points into the configuration. */
static inline struct deterministic_rule config_deterministic(const struct config *config,
                                                             const struct config_nat_rule *rule)
{
    const struct config_pool *pool = &config->pools.items[rule->pool];
    const uint32_t *host_prefix = rule->options.host_prefix;

    return (struct deterministic_rule){
        rule->from.items,      rule->from.count, pool->addresses.items,
        pool->addresses.count, pool->ports,      {host_prefix[IPV4], host_prefix[IPV6]},
        rule->options.nat64};
}
