/* The keys of a configuration file. To add one, add a row to the table of its structure. */
#pragma once

#include "config/types/scalars.h"

/* Services, backends, pools and rules stay far enough below the count of ids to allow for churn. */
enum {
    SERVICES_MAX = 10000,
    SERVICE_LISTENS_MAX = 1024,
    LISTENS_MAX = 65536, /* over all services */
    BACKENDS_MAX = 100000,
    DNS_BACKENDS_MAX = 1024, /* over all services */
    RESOLVERS_MAX = 8,
    POOLS_MAX = 4096,
    POOL_ENTRIES_MAX = 16384, /* over all pools */
    NAT_RULES_MAX = 1024,     /* of each kind */
    STATIC_RULES_MAX = 250000,
    ROUTES_MAX = 65536,
    PROTECT_RULES_MAX = 1024,
    PROTECT_PREFIXES_MAX = 65536, /* of one */
    NEIGHBORS_MAX = 65535,
    FIREWALL_ENTRIES_MAX = 1000000, /* in the lists of all rules */
    STATUSES_MAX = 64,              /* of a health check */
    VRRP_PEERS_MAX = 256,
    DEFAULT_MTU = 1500,
};

extern const struct type config_type, ports_type, device_type;
extern const struct type route_type, kernel_routes_type, neighbors_type, forwarding_type;
extern const struct type service_type, backend_type, dns_backend_type, health_type, argument_type;
extern const struct type pool_type, timeouts_type, cluster_type, announce_type, path_type;
extern const struct type firewall_type, protect_type;
extern const struct type vrrp_type, vrrp_password_type;

/* For an item of `backends`. */
bool is_dns_backend(const struct node *node);
const struct config_port *port_named(const struct config *config, const char *name);
/* For a key such as `udp/53`. A NULL duration unsets it. */
bool port_timeout_set(struct timeouts *timeouts, const char *key, const char *duration,
                      struct error *error);
/* Reorders a list of ports, and adds vacant ones. False, with no change, if they do not fit. */
bool ports_keep_indexes(struct list *ports, const struct config *running);
