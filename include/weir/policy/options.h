/* Plain settings that pass from the configuration into a snapshot by assignment. */
#pragma once

#include <stddef.h>

#include "weir/net/wire.h"

enum { WORKERS_MAX = 64, DEVICES_MAX = 32, PORTS_MAX = 256, PORT_ADDRESSES_MAX = 64 };

/* A cluster's nodes are numbered in the order of their names, so alike on all of them. */
enum { CLUSTER_NODES_MAX = 64 };
#define NO_NODE UINT32_MAX

enum service_mode { MODE_FULLNAT, MODE_DNAT, MODE_DSR, MODE_IPIP, MODE_GUE };

enum scheduler {
    SCHEDULER_MAGLEV,
    SCHEDULER_ROUND_ROBIN,
    SCHEDULER_LEAST_CONNECTIONS,
    SCHEDULER_SOURCE_HASH,
};

enum synproxy_mode { SYNPROXY_OFF, SYNPROXY_AUTO, SYNPROXY_ALWAYS };
enum reply_via { REPLY_VIA_ROUTE, REPLY_VIA_SENDER };

enum client_address {
    CLIENT_ADDRESS_NONE,
    CLIENT_ADDRESS_TOA,
    CLIENT_ADDRESS_PROXY_V1,
    CLIENT_ADDRESS_PROXY_V2,
};

struct listen {
    struct addr addr;
    struct port_range ports; /* one port, a range, or 1-65535 for all */
};

/* A service's addresses, as a LIST. There is at least one, and they do not overlap. */
struct listens {
    struct listen *items;
    size_t count;
};

/* A service takes each of its protocols on each of its addresses. */
enum { SERVES_TCP = 1 << IPPROTO_TCP, SERVES_UDP = 1 << IPPROTO_UDP };

static inline bool protocols_have(uint32_t protocols, uint32_t protocol)
{
    return protocol <= IPPROTO_UDP && protocols >> protocol & 1;
}

static inline bool listens_have_family(const struct listens *listens, enum family family)
{
    for (size_t i = 0; i < listens->count; i++)
        if (addr_family(&listens->items[i].addr) == family)
            return true;
    return false;
}

/* `synproxy: auto` turns on above any of these, and off once all have stayed below half. */
struct synproxy_thresholds {
    uint32_t syn_rate;   /* SYNs a second, over all workers */
    uint32_t half_open;  /* the service's unanswered flows */
    uint32_t table_fill; /* percent of the flow table that open flows take */
};

struct source_rate {
    uint32_t rate; /* new flows a second from one source; 0 is no limit */
    uint32_t burst;
};

struct persistence {
    uint32_t timeout_ms;       /* 0 is off */
    uint32_t prefix[FAMILIES]; /* lengths as written */
};

enum { RETRIES_MAX = 15 };

/* After `failures` in a row a backend is out for `time_ms`, which doubles up to `max_time_ms`. */
struct eject_options {
    uint32_t failures; /* 0 is never */
    uint32_t time_ms, max_time_ms;
};

enum drain { DRAIN_NONE, DRAIN_ALL, DRAIN_KEEP_CLIENTS };

struct service_options {
    uint32_t protocols; /* SERVES_TCP, SERVES_UDP or both */
    enum service_mode mode;
    enum scheduler scheduler;
    enum reply_via reply_via;
    bool hairpin; /* DNAT: also translate the source of a client on the backend's subnet */
    bool reset_on_timeout;
    bool one_packet;
    bool fail_open;
    enum synproxy_mode synproxy;
    struct synproxy_thresholds synproxy_auto;
    uint32_t max_connections; /* 0 is no limit */
    struct source_rate source_rate;
    enum client_address client_address;
    uint32_t toa_kind;
    uint32_t gue_port;
    struct persistence persistence;
    uint32_t retries; /* other backends that a new flow may try */
    struct eject_options eject;
    uint32_t slow_start_ms; /* 0 is off */
};

struct backend_options {
    struct endpoint endpoint; /* port 0 keeps the port that the client asked for */
    uint32_t max_connections; /* 0 is no limit */
    bool backup;
};

struct address_range {
    struct addr first;
    uint32_t count;
};

enum mapping_mode { MAPPING_ENDPOINT_INDEPENDENT, MAPPING_PER_DESTINATION };

/* From strictest to loosest. */
enum filtering {
    FILTERING_ADDRESS_AND_PORT_DEPENDENT,
    FILTERING_ADDRESS_DEPENDENT,
    FILTERING_ENDPOINT_INDEPENDENT,
};

/* For `snat` and `nat64` alike. */
struct nat_options {
    bool nat64;
    struct prefix prefix; /* NAT64 only: of length 32, 40, 48, 56, 64 or 96 */
    uint32_t out;         /* index of a port */
    enum mapping_mode mapping;
    enum filtering filtering;
    uint32_t host_flows, host_ports; /* limits for each inside host; 0 is none */
    uint32_t host_prefix[FAMILIES];  /* what counts as one: lengths as written */
    uint32_t port_block;             /* its size; 0 is off */
    bool deterministic;
    bool reset_on_timeout;
};

struct static_options {
    struct prefix inside, outside;
    uint32_t out;          /* index of a port */
    bool checksum_neutral; /* NPTv6 (RFC 6296): IPv6 prefixes of length 64 or less */
};

#define CLAMP_MSS_TO_MTU UINT32_MAX

struct port_options {
    uint32_t device; /* dense index of the device; a VLAN has its parent's */
    uint32_t vlan;   /* 0 is untagged */
    uint32_t mtu;
    uint32_t clamp_mss; /* 0 is off; else CLAMP_MSS_TO_MTU or a size */
};

/* The gateways of one route, and those of a port that weir watches. */
enum { ROUTE_PATHS_MAX = 64, PORT_GATEWAYS_MAX = 256 };

enum route_kind { ROUTE_UNICAST, ROUTE_BLACKHOLE, ROUTE_UNREACHABLE, ROUTE_PROHIBIT, ROUTE_THROW };
enum route_end { ENDS_NOTHING, ENDS_GROUP, ENDS_LIST };

/*
 * One path of a route. The paths of a route lie together as a group, and the groups for one
 * destination and source as a list, by rising metric.
 */
struct route {
    struct prefix to;   /* learned prefixes share lists, so theirs has only a family and length */
    struct prefix from; /* all zero for any source */
    struct addr via;    /* unset: the destination is on the link */
    uint32_t port, metric;
    uint16_t weight;
    enum route_kind kind : 8;
    enum route_end ends : 8;
};

/* The next in its list, or NULL. */
static inline const struct route *route_after(const struct route *route)
{
    return route->ends == ENDS_LIST ? NULL : route + 1;
}

struct static_neighbor {
    struct addr addr;
    struct mac mac;
};

/* What the kernel may hear and say on a link, also by multicast and from a link-local address. */
enum link_protocol { LINK_DHCP = 1 << 0, LINK_RA = 1 << 1, LINK_OSPF = 1 << 2 };
enum { OSPF_PROTOCOL = 89 };

/* The servers' and the clients'. */
static inline struct port_range dhcp_ports(enum family family)
{
    return family == IPV4 ? (struct port_range){67, 68} : (struct port_range){546, 547};
}

/* What others may open to the kernel: ports of TCP or UDP, or else a link_protocol. */
struct host_opening {
    uint32_t protocol;
    struct port_range ports;
    uint32_t link_protocol;
};

struct vrrp_options {
    uint32_t id; /* 0 is off */
    uint32_t priority, version, interval_ms;
    bool preempt;
    char password[VRRP_PASSWORD_SIZE]; /* padded with zeros; version 2 only */
};

struct global_options {
    uint32_t icmp_rate;    /* ICMP errors a second from each worker; 0 sends none */
    uint32_t ipv6_min_mtu; /* IPv4 packets without DF become IPv6 fragments of at most this size */
};
