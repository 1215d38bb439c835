/* Checks that look at more than one value. */
#pragma once

#include "config/schema/schema.h"

struct check {
    struct config *config;
    struct report *report;
    struct origins origins;
    /* False after an error in that section, when checks that rest on it would only echo it. */
    bool ports_sound, routes_sound, pools_sound;
    struct prefix_table *next_hops; /* from check_map_routes() */
};

/* Where a value stands: under a thing with a place, or else at the top; then by key and index. */
struct spot {
    const struct place *owner;
    const char *key; /* or NULL; a dot leads into a nested key */
    size_t index;    /* in a list or map, from 1; 0 is the whole value */
};

#define AT(thing, name) ((struct spot){&(thing)->place, (name), 0})
#define AT_ITEM(thing, name, i) ((struct spot){&(thing)->place, (name), (i) + 1})
#define AT_TOP(name, i) ((struct spot){NULL, (name), (i) + 1})

/* Places are found only in sorted origins. */
void origins_sort(struct origins *origins);
bool check_report(struct check *check, enum severity severity, struct spot spot, char *cause);
#define refuse(check, spot, ...) check_report(check, SEVERITY_ERROR, spot, xasprintf(__VA_ARGS__))
#define warn(check, spot, ...) check_report(check, SEVERITY_WARNING, spot, xasprintf(__VA_ARGS__))

/* A range of numbers that something claims. Only claims with the same key and group can clash. */
struct claim {
    struct addr key;
    uint32_t group;
    unsigned __int128 first, last;
    const char *noun, *name;
    struct spot spot;
};

struct claims {
    struct claim *items;
    size_t count;
};

struct claim claim_prefix(const struct prefix *prefix);
struct claim claim_range(const struct address_range *range);
/* Of two prefixes that only nest, the longer wins. So only equal ones clash. */
struct claim claim_exactly(const struct prefix *prefix, const char *noun, const char *name,
                           struct spot spot);
/* The ports' addresses, or their subnets. */
void claim_addresses(const struct config *config, bool whole_subnet, struct claims *claims);
void claims_sort(struct claims *claims);
/* Calls `clash` for each claim that overlaps one sorted before it, then frees the claims. */
void claims_settle(struct check *check, struct claims *claims,
                   void (*clash)(struct check *check, const struct claim *earlier,
                                 const struct claim *later));
/* The usual `clash`. */
void refuse_overlap(struct check *check, const struct claim *earlier, const struct claim *later);

/* These two also fill in what follows from other values: devices, VLANs' MTUs, routes' ports. */
void check_ports(struct check *check);
void check_routes(struct check *check);

enum next_hop { NEXT_HOP_ON_LINK, NEXT_HOP_GATEWAY };

/* Gives a `next_hop` for each destination that has a route. The caller releases the table. */
struct prefix_table *check_map_routes(const struct config *config);

/* Also fills in the index of each node's backup. */
void check_nodes(struct check *check);
/* Fills in each pool's node, which any change of the services may move. */
void place_pools(struct config *config);
/* Starts with place_pools(). */
void check_placement(struct check *check);
void check_vrrp(struct check *check);

void check_service(struct check *check, const struct config_service *service);
bool check_backend(struct check *check, const struct config_service *service,
                   const struct config_backend *backend);
/* `backend` is what to call it. */
bool check_backend_port(struct check *check, const struct config_service *service, uint16_t port,
                        const char *backend, struct spot spot);
void check_dns_backends(struct check *check, const struct config_service *service);
void check_dns_backend_count(struct check *check);
/* The service's own check, and then what a backend has or makes of it. */
void check_health(struct check *check, const struct config_service *service);
void check_backend_health(struct check *check, const struct config_service *service,
                          const struct config_backend *backend, bool names_port);
/* By an absolute path, or by a name to look for. */
bool command_names_program(const char *word);
void check_across_services(struct check *check);
void check_pools(struct check *check);
/* Warns of a gateway, peer or backend that has a virtual address or lies in a pool. */
void check_pool_neighbors(struct check *check);
void check_pool_sharing(struct check *check);
void check_nat_rules(struct check *check);
/* Ends with the next, which is the part that a service bears on. */
void check_port_blocks(struct check *check);
void check_deterministic_ports(struct check *check);
void check_static_rules(struct check *check);
void check_firewall(struct check *check);
void check_protect(struct check *check);
/* For a configuration with no error. */
void check_silent_drops(struct check *check);

bool port_has_address(const struct config_port *port, const struct addr *addr);
bool port_has_in_subnet(const struct config_port *port, const struct addr *addr);
bool mode_translates(enum service_mode mode);
/* For a backend's. */
bool mode_takes_family(const struct config_service *service, enum family family);
void claim_pool(const struct config_pool *pool, struct claims *claims);
struct spot pool_spot(const struct config_pool *pool, size_t share, size_t range);
/* True if every node has an address of the family. */
bool pool_has_family(const struct config_pool *pool, enum family family);
const char *family_word(enum family family);
