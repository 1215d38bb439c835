/*
 * Everything that workers need to know of the configuration. Immutable once published; it points
 * into no configuration, and flows point into no snapshot.
 */
#pragma once

#include "weir/net/prefix_table.h"
#include "weir/net/tuple.h"
#include "weir/policy/class_cache.h"
#include "weir/policy/firewall.h"
#include "weir/policy/groups.h"
#include "weir/policy/options.h"
#include "weir/policy/timeouts.h"

/*
 * Services, backends, pools and NAT rules each have an id that outlives snapshots, and that is not
 * used again while a flow holds it. Id 0 is for flows that belong to none of them.
 */
enum { ID_NONE = 0, IDS_MAX = 1 << 17 };

/* Services and protect rules have the ids below this, so that what only they count takes a short
 * array. */
enum { SERVICE_IDS_MAX = 1 << 14 };

struct port {
    char *name;
    struct port_options options;
    struct mac mac;
    struct addr link_local; /* from the MAC, by EUI-64 */
    struct prefix addresses[PORT_ADDRESSES_MAX];
    uint32_t address_count;
    struct addr *virtual_addresses;
    uint32_t virtual_count;
    bool runs_vrrp;
    bool forwards_to[PORTS_MAX];
    bool has_host;      /* the kernel has an interface on this port */
    bool faces_outside; /* it is the `out` of an `snat` or `nat64` rule */
    struct host_opening *host_allow;
    uint32_t host_allow_count;
    unsigned link_protocols;
    struct port_groups groups;
};

/* A VLAN that a reload removes leaves its number to a port with no name, addresses or routes. */
static inline bool port_is_vacant(const struct port *port)
{
    return !*port->name;
}

enum { PORT_NONE = UINT16_MAX, VLAN_IDS = 4096 };

struct device {
    uint16_t port;   /* the untagged one */
    uint16_t *vlans; /* port or PORT_NONE for each of VLAN_IDS, or NULL if it has no VLAN */
};

/* VLAN 0 is no tag. PORT_NONE if no port has the VLAN. */
static inline unsigned device_port(const struct device *device, unsigned vlan)
{
    return !vlan ? device->port : device->vlans ? device->vlans[vlan] : PORT_NONE;
}

struct pool {
    char *name;
    uint32_t id;
    struct port_range ports;
    struct addr *addresses[FAMILIES]; /* those that this node may make flows from */
    uint32_t address_count[FAMILIES];
    uint8_t *rss_terms[FAMILIES]; /* for each, its ownership_destination_term() */
    uint32_t *pairing[FAMILIES];  /* see pool_pairing.h; NULL if there is no choice to make */
    uint64_t size;                /* their ports, less those that are reserved */
    uint32_t fewest_ports;        /* on any one address */
    bool has_shares;              /* each node has addresses of its own */
    bool has_reserved;            /* a service or the host has ports on one of its addresses */
    bool has_services;            /* a service draws on it */
    enum filtering filtering;     /* the loosest among the endpoint-independent rules that use it */
    uint32_t out;                 /* the `out` of the first NAT rule that uses it, or PORT_NONE */
    const struct block_plan *blocks; /* see port_blocks.h; NULL if it hands out single ports */
};

struct backend {
    uint32_t id;
    struct backend_options options;
};

struct service {
    char *name;
    uint32_t id;
    struct service_options options;
    struct listens listen;
    bool by_family;                    /* a client gets only backends of its own family */
    struct timeouts timeouts;          /* all set */
    const struct pool *pool;           /* or NULL */
    uint32_t active;                   /* the node of a DNAT service in a cluster, else NO_NODE */
    struct prefix_table *allow, *deny; /* NULL is off */
    struct backend *backends;
    uint32_t backend_count;
    bool checked_directly; /* some backend's health check goes to the service's address */
    /* One backend of each kind that the firewall can tell apart. */
    uint32_t firewall_sample_count;
    const struct endpoint *firewall_samples;
};

static inline bool service_joins(const struct service *service, const struct addr *client,
                                 const struct addr *backend)
{
    return !service->by_family || addr_family(client) == addr_family(backend);
}

struct nat_rule {
    char *name;
    uint32_t id;
    struct nat_options options;
    struct timeouts timeouts; /* all set */
    const struct pool *pool;
    uint32_t active;           /* its node in a cluster, else NO_NODE */
    struct prefix_table *from; /* NAT64 only, where NULL is everyone */
    struct prefix_table *except;
    bool groups_hosts; /* some of its hosts have several addresses */
};

/* Its flows translate nothing and have no id. This one is for its counters. */
struct protect_rule {
    char *name;
    uint32_t id;
    enum synproxy_mode synproxy;
    struct synproxy_thresholds thresholds;
    bool faces[PORTS_MAX]; /* the outside */
};

struct listener {
    uint32_t protocol;
    struct port_range ports;
    const struct service *service;
};

/* A `dnat` service on a pool's address, seen from one of its backends. */
struct port_forward {
    const struct service *service;
    uint32_t entry; /* the backend's */
    uint16_t port;  /* likewise, or zero for the one that the client asked for */
};

/* One address that weir knows by itself: a port's, a virtual one, a service's or a backend's. */
struct address_entry {
    struct addr addr;
    uint32_t port;     /* whose own address this is, or PORT_NONE */
    bool dnat_backend; /* packets from it may belong to a flow */
    bool is_virtual;
    struct listener *listeners; /* sorted by protocol and first port; they do not overlap */
    uint32_t listener_count;
    uint32_t forward_count;
    const struct port_forward *forwards; /* to this address */
};

/* An address that the configuration no longer has, but connections may still use. */
struct retired_address {
    struct addr addr;
    uint32_t pool; /* the id of the one that they draw on, or ID_NONE */
    bool active;   /* they are this node's own, and leave from it */
};

/* What becomes of the flows that hold an id. */
enum teardown {
    TEARDOWN_NONE,
    TEARDOWN_GRACEFUL,  /* TCP runs to its end; other flows end now, so that they move */
    TEARDOWN_NOW,       /* all end now, TCP with a RST to each side */
    TEARDOWN_IF_SILENT, /* each ends once it leaves its client unanswered */
    /* For a service of both protocols. */
    TEARDOWN_TCP_IF_SILENT, /* and UDP flows end now */
    TEARDOWN_UDP_IF_SILENT, /* and TCP is left alone */
};

/* Gives one of the first four. */
static inline enum teardown teardown_for(enum teardown teardown, uint32_t protocol)
{
    if (teardown == TEARDOWN_TCP_IF_SILENT)
        return protocol == IPPROTO_TCP ? TEARDOWN_IF_SILENT : TEARDOWN_GRACEFUL;
    if (teardown == TEARDOWN_UDP_IF_SILENT)
        return protocol == IPPROTO_TCP ? TEARDOWN_NONE : TEARDOWN_IF_SILENT;
    return teardown;
}

/* What an id stands for. A backend's names its service too; a removed thing's names nothing. */
struct target {
    const struct service *service;
    const struct backend *backend;
    const struct nat_rule *rule;
    const struct timeouts *timeouts; /* never NULL */
    bool reset_on_timeout;
    bool translates_source; /* it is a NAT rule, or was one */
    uint16_t parent_id;     /* of a backend, even a removed one: its service's id */
    uint32_t successor_id;  /* of a removed backend: the id that it has had since it came back, or
                               ID_NONE */
};

_Static_assert(SERVICE_IDS_MAX <= UINT16_MAX, "parent_id holds any service's id");

/* What verdicts, drains, weights and SYN floods change of an id. */
struct id_status {
    uint16_t weight;
    enum teardown teardown : 8;
    bool eligible : 1;      /* the scheduler may choose this backend */
    bool keeps_clients : 1; /* persistence may: it is eligible, or lacks only its first check */
    bool proxying : 1;      /* this service answers SYNs with cookies */
    bool retries : 1;       /* a flow that this backend fails may try another */
    bool spare : 1;         /* a retry may choose it, once it has tried all that are eligible */
    bool ejected : 1;
    bool awaits_check : 1; /* its first, and nothing else keeps it from being eligible */
    bool cold : 1;         /* it gets a slow start when it is next eligible */
    uint32_t warm_at;      /* the end of its slow start, in ticks that wrap; or 0 */
};

enum { SLOW_START_TICK_MS = 100 };

/* A next hop that is worth resolving before a packet needs it. */
struct link_address {
    struct addr addr;
    uint32_t port;
};

/* What routes pass over if they have another way. */
struct gateway_states {
    bool link_down[PORTS_MAX];
    struct link_address *silent; /* sorted */
    uint32_t silent_count;
};

/* A port that has shared addresses of one family. VRRP runs on each such link. */
struct vrrp_link {
    uint32_t port;
    enum family family;
    uint8_t id;
    struct addr source;
    const uint8_t *addresses; /* as adverts list them */
    uint32_t address_count;
    const struct addr *peers; /* without any, adverts are multicast */
    uint32_t peer_count;
};

/* Tables that workers have only once some snapshot has needed them. */
enum feature {
    FEATURE_IPV6 = 1 << 0,     /* any IPv6 address or prefix in ports, pools, services or rules */
    FEATURE_MAPPINGS = 1 << 1, /* an endpoint-independent rule */
    FEATURE_PERMITS = 1 << 2,  /* address-dependent filtering */
    FEATURE_PERSISTENCE = 1 << 3, /* a service with persistence */
    FEATURE_SOURCE_RATE = 1 << 4, /* a service with a rate for each source */
    FEATURE_HOSTS = 1 << 5,       /* any `snat` or `nat64` rule */
    FEATURE_CLUSTER = 1 << 6,
    FEATURE_PROTECT = 1 << 9,
    FEATURE_BLOCKS = 1 << 10, /* port blocks or deterministic NAT */
    FEATURE_NAT_LOG = 1 << 11,
};

struct snapshot {
    uint64_t serial;
    /* Each is the serial of the last snapshot that changed what it names. */
    uint64_t config_serial;  /* anything but statuses and schedules */
    uint64_t routing_serial; /* where packets go, or what a new flow would be given */
    uint64_t flows_serial;   /* any target's teardown or timeouts, so flows must be looked over */

    unsigned features;
    struct global_options options;
    struct timeouts timeouts;     /* all set, with a gateway's defaults */
    struct port_range host_ports; /* the kernel's ephemeral ports */

    uint32_t node;       /* this one, or NO_NODE without a cluster */
    uint32_t node_count; /* 0 without a cluster */

    struct port *ports;
    uint32_t port_count;
    struct device devices[DEVICES_MAX];
    uint32_t device_count;

    struct route *routes; /* those of the file, sorted, and then one for each subnet of a port */
    uint32_t route_count, first_subnet_route;
    struct route_destination *destinations;
    uint32_t destination_count;
    /* They depend on more than the destination, or are learned. See routes.h. */
    bool routes_vary;
    struct static_neighbor *neighbors;
    uint32_t neighbor_count;
    struct link_address *preresolved; /* gateways and backends on a link, each once */
    uint32_t preresolved_count;
    /* Virtual addresses, and all others of weir's that lie in a port's subnet, each once. */
    struct link_address *announced;
    uint32_t announced_count;
    struct vrrp_options vrrp;
    struct vrrp_link *vrrp_links; /* in an order that does not depend on the node */
    uint32_t vrrp_link_count;

    struct pool *pools;
    uint32_t pool_count;
    struct service *services;
    uint32_t service_count;
    struct nat_rule *nat_rules;
    uint32_t nat_rule_count;
    struct static_options *static_rules;
    uint32_t static_rule_count;
    struct protect_rule *protect_rules;
    uint32_t protect_rule_count;
    const struct firewall *firewall; /* NULL without rules */
    struct address_entry *addresses;
    uint32_t address_count;
    struct retired_address *retired;
    uint32_t retired_count;
    struct target *targets; /* by id, for every id that a flow may hold */
    uint32_t target_count;
    /* An update of some services replaces these two, and shares all else with its predecessor. */
    struct id_status *statuses;  /* like the targets */
    struct schedule **schedules; /* by service id */

    /* Each gives an index into the array that it is named for. */
    struct prefix_table *fixed_route_table; /* NULL if routes vary */
    struct prefix_table *destination_table;
    struct prefix_table *neighbor_table;
    struct prefix_table *address_table;
    struct prefix_table *retired_table;
    struct prefix_table *pool_table;  /* has every node's addresses */
    struct prefix_table *node_table;  /* by pool address */
    struct prefix_table *snat_table;  /* by source */
    struct prefix_table *nat64_table; /* by destination */
    struct prefix_table *static_inside_table;
    struct prefix_table *static_outside_table;
    struct prefix_table *protect_table;

    struct class_cache class_cache;
    const struct direct_checks *direct_checks; /* NULL unless a service is checked directly */

    /* An update may replace these too. */
    struct fib *learned; /* or NULL */
    struct gateway_states gateways;
    uint64_t gateways_serial;
};

/* The halves of snapshot_route() and snapshot_routes_back() for routes that vary. */
const struct route *route_choose_to(const struct snapshot *snapshot, struct addr dst);
bool routes_use_port(const struct snapshot *snapshot, struct addr dst, unsigned port);

/* Each of these gives NULL when there is none. This one also does wherever routes vary. */
static inline const struct route *snapshot_fixed_route(const struct snapshot *snapshot,
                                                       const struct addr *dst)
{
    uint32_t index = prefix_table_find(snapshot->fixed_route_table, dst);

    return index == PREFIX_NONE ? NULL : &snapshot->routes[index];
}

/* Where an address lies. A packet may take another route: see route_of_packet(). */
static inline const struct route *snapshot_route(const struct snapshot *snapshot,
                                                 const struct addr *dst)
{
    const struct route *route = snapshot_fixed_route(snapshot, dst);

    return route || !snapshot->routes_vary ? route : route_choose_to(snapshot, *dst);
}

static inline const struct address_entry *snapshot_address(const struct snapshot *snapshot,
                                                           const struct addr *addr)
{
    uint32_t index = prefix_table_find(snapshot->address_table, addr);

    return index == PREFIX_NONE ? NULL : &snapshot->addresses[index];
}

static inline const struct pool *snapshot_pool(const struct snapshot *snapshot,
                                               const struct addr *addr)
{
    uint32_t index = prefix_table_find(snapshot->pool_table, addr);

    return index == PREFIX_NONE ? NULL : &snapshot->pools[index];
}

static inline const struct protect_rule *snapshot_protector(const struct snapshot *snapshot,
                                                            const struct addr *addr)
{
    uint32_t index = prefix_table_find(snapshot->protect_table, addr);

    return index == PREFIX_NONE ? NULL : &snapshot->protect_rules[index];
}

static inline bool snapshot_has_routed_flows(const struct snapshot *snapshot)
{
    return snapshot->firewall || snapshot->protect_table;
}

/* The first, if several have that port of the address. */
const struct pool *snapshot_pool_of_port(const struct snapshot *snapshot, const struct addr *addr,
                                         uint16_t port);
const struct mac *snapshot_neighbor(const struct snapshot *snapshot, const struct addr *addr);
const struct service *address_service(const struct address_entry *entry, uint32_t protocol,
                                      uint16_t port);
/* Its index, or PORT_NONE. */
unsigned snapshot_port_named(const struct snapshot *snapshot, const char *name);
/* The port's subnet that contains the address. */
const struct prefix *port_subnet(const struct port *port, const struct addr *addr);

static inline uint32_t service_id_limit(const struct snapshot *snapshot)
{
    return snapshot->target_count < SERVICE_IDS_MAX ? snapshot->target_count : SERVICE_IDS_MAX;
}

static inline bool service_is_proxying(const struct snapshot *snapshot,
                                       const struct service *service)
{
    return snapshot->statuses[service->id].proxying;
}

static inline const struct service *snapshot_service(const struct snapshot *snapshot,
                                                     const struct tuple *tuple)
{
    const struct address_entry *entry = snapshot_address(snapshot, &tuple->dst);

    return entry ? address_service(entry, tuple->protocol, ntohs(tuple->dst_port)) : NULL;
}

/* Any path counts, whatever its metric, its source and its gateway's state. */
static inline bool snapshot_routes_back(const struct snapshot *snapshot, unsigned port,
                                        const struct addr *source)
{
    const struct route *route = snapshot_fixed_route(snapshot, source);

    return route ? route->port == port
                 : snapshot->routes_vary && routes_use_port(snapshot, *source, port);
}

/* True for a port's, a virtual or a service's address. The entry may be NULL. */
static inline bool address_is_ours(const struct address_entry *entry)
{
    return entry && (entry->port != PORT_NONE || entry->listener_count || entry->is_virtual);
}

/* Under `vrrp`, all of weir's addresses but a port's own are the master's. The entry may be NULL.
 */
static inline bool address_is_shared(const struct address_entry *entry)
{
    return !entry || entry->port == PORT_NONE;
}

/* The node whose pool address this is, or where what uses the pool is active. Else NO_NODE. */
uint32_t snapshot_pool_node(const struct snapshot *snapshot, const struct addr *addr);

/* True for a port's, service's, pool's or outside address. */
static inline bool snapshot_configures(const struct snapshot *snapshot, const struct addr *addr)
{
    return address_is_ours(snapshot_address(snapshot, addr)) || snapshot_pool(snapshot, addr) ||
           prefix_table_find(snapshot->static_outside_table, addr) != PREFIX_NONE;
}

static inline bool snapshot_has_retired(const struct snapshot *snapshot, const struct addr *addr)
{
    return prefix_table_find(snapshot->retired_table, addr) != PREFIX_NONE;
}

static inline bool snapshot_owns(const struct snapshot *snapshot, const struct addr *addr)
{
    return !in_external_block(&snapshot->class_cache, addr) &&
           (snapshot_configures(snapshot, addr) || snapshot_has_retired(snapshot, addr));
}

/* A rule for every source says nothing of what is inside. */
static inline bool snapshot_is_snat_source(const struct snapshot *snapshot, const struct addr *addr)
{
    struct prefix_cursor cursor = {0};

    return snapshot->snat_table && !in_external_block(&snapshot->class_cache, addr) &&
           prefix_table_next(snapshot->snat_table, addr, &cursor) != PREFIX_NONE &&
           prefix_written_length(&(struct prefix){*addr, cursor.length});
}

/* A service on most ports of an address takes what no flow claims, and keeps none to itself. */
static inline bool listener_reserves(struct port_range ports)
{
    return ports.last - ports.first < UINT16_MAX / 2;
}

/* True if a service or the host may use this port of this address, so a pool must not. */
bool snapshot_reserves(const struct snapshot *snapshot, const struct addr *addr, uint32_t protocol,
                       uint16_t port);

static inline bool pool_offers(const struct snapshot *snapshot, const struct pool *pool,
                               const struct addr *addr, uint32_t protocol, uint16_t port)
{
    return port_range_has(pool->ports, port) &&
           !(pool->has_reserved && snapshot_reserves(snapshot, addr, protocol, port));
}

/* Whether the address is the pool's on any node, and whether it is on this one. */
bool pool_has(const struct snapshot *snapshot, const struct pool *pool, const struct addr *addr);
bool pool_lends(const struct snapshot *snapshot, const struct pool *pool, const struct addr *addr);

static inline bool rule_limits_hosts(const struct nat_rule *rule)
{
    return rule->options.host_flows || rule->options.host_ports;
}

/* In the 128 bits of `struct addr`. */
static inline unsigned host_length(const uint32_t host_prefix[FAMILIES], enum family family)
{
    return host_prefix[family] + (family == IPV4 ? IPV4_MAPPED_BITS : 0);
}

/* The first address of the inside host that has this one. */
static inline struct addr rule_host(const struct nat_rule *rule, const struct addr *inside)
{
    if (__builtin_expect(!rule->groups_hosts, 1))
        return *inside;
    return addr_masked(inside, host_length(rule->options.host_prefix, addr_family(inside)));
}

bool port_has_virtual(const struct port *port, const struct addr *addr);
bool port_host_allows(const struct port *port, uint32_t protocol, uint16_t number);
/* The port's address to speak to `peer` from: in its subnet if possible, else of its family. */
const struct addr *port_source(const struct port *port, const struct addr *peer);
