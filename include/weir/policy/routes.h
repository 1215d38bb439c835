/*
 * Chooses a packet's route: by the longest destination, then the longest source, then the lowest
 * metric, passing over gateways that do not answer. A hash decides among equals.
 */
#pragma once

#include "weir/policy/snapshot.h"

/* The configured routes to one prefix. */
struct route_destination {
    const struct route *first;
    uint32_t count;
    const struct route *any_source; /* a list, or NULL */
    struct prefix_table *sources;   /* gives the index of a list's first route */
    uint64_t ports[PORTS_MAX / 64]; /* a bit for each that they use */
};

/* How much a packet wants to leave by a port, if a gateway there answers. */
enum port_bond {
    PORT_PREFERRED,  /* among equal routes */
    PORT_OF_ARRIVAL, /* a reply: also over a lower metric, unless a route names its source */
    PORT_OF_ADDRESS, /* its source address belongs there: over every other route to the prefix */
};

struct route_key {
    struct tuple tuple;    /* with the source that it came with, and the destination that it gets */
    struct addr leaves_as; /* the source that it gets; unset if that is not known yet */
    unsigned port;         /* or PORT_NONE, which prefers a port where a NAT rule serves it */
    enum port_bond bond;
    const struct link_address *gateway; /* that its flow has had, or NULL */
};

/* Only where routes vary. NULL, here and below, if there is no route or it is a blackhole. */
const struct route *route_choose(const struct snapshot *snapshot, const struct route_key *key);
/* By value, so that callers can keep their tuples in registers. */
const struct route *route_choose_by(const struct snapshot *snapshot, struct tuple tuple,
                                    unsigned port, enum port_bond bond);

static inline const struct route *route_by_port(const struct snapshot *snapshot,
                                                const struct tuple *tuple, unsigned port,
                                                enum port_bond bond)
{
    const struct route *route = snapshot_fixed_route(snapshot, &tuple->dst);

    return route || !snapshot->routes_vary ? route : route_choose_by(snapshot, *tuple, port, bond);
}

/* For a packet without a flow, or a flow's first. An open flow has flow_egress(). */
static inline const struct route *route_of_packet(const struct snapshot *snapshot,
                                                  const struct tuple *tuple)
{
    return route_by_port(snapshot, tuple, PORT_NONE, PORT_PREFERRED);
}

/*
 * A short way to the same route, in two steps. The first gives the best group of routes, if all of
 * them use the port and answer, whatever the source. The second is not for a packet under `snat`.
 */
const struct route *route_group_on_port(const struct snapshot *snapshot, const struct addr *dst,
                                        unsigned port);
const struct route *route_of_group(const struct route *group, const struct tuple *tuple);

/* For an answer to a packet that came in on the port. */
static inline const struct route *route_of_answer(const struct snapshot *snapshot,
                                                  const struct tuple *received, unsigned port)
{
    const struct route *route = snapshot_fixed_route(snapshot, &received->src);

    return route || !snapshot->routes_vary
               ? route
               : route_choose_by(snapshot, tuple_reversed(received), port, PORT_OF_ARRIVAL);
}

/* Whether a new flow could leave by the port. */
static inline bool route_may_use(const struct snapshot *snapshot, const struct tuple *tuple,
                                 unsigned port)
{
    const struct route *route = route_by_port(snapshot, tuple, port, PORT_PREFERRED);

    return route && route->port == port;
}

/* Whether the route, which was found for `target`, has both addresses on its link. */
static inline bool route_joins(const struct route *route, const struct addr *target,
                               const struct addr *other)
{
    return addr_is_unset(&route->via) &&
           prefix_contains(&(struct prefix){*target, route->to.length}, other);
}

static inline bool route_has_source(const struct route *route)
{
    return route->from.length;
}

static inline bool route_is_learned(const struct snapshot *snapshot, const struct route *route)
{
    return (uintptr_t)route - (uintptr_t)snapshot->routes >= snapshot->route_count * sizeof(*route);
}

enum route_use {
    ROUTE_ACTIVE,
    ROUTE_STANDBY,
    ROUTE_DOWN, /* its link is down, or its gateway does not answer */
};

/* Among the configured and learned routes with its destination and source. */
enum route_use route_use(const struct snapshot *snapshot, const struct prefix *to,
                         const struct route *route);
/* Whether a configured route would take packets, if none were learned. */
bool route_leads_configured(const struct snapshot *snapshot, const struct route *route);
/* Shows the configured routes that others can stand in for, and those others. */
void routes_visit_rivals(const struct snapshot *snapshot,
                         void (*visit)(void *context, const struct route *route), void *context);

/* The order of `silent` in gateway_states. */
int link_address_compare(const void *a, const void *b);
