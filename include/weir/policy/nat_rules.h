/* Looking up `snat`, `nat64` and `static-nat` rules: for classify(), and for flows that are open.
 */
#pragma once

#include "weir/net/tuple.h"
#include "weir/policy/routes.h"

struct nat_match {
    const struct nat_rule *rule; /* or NULL */
    /* The rule is for everyone, which means everyone inside. It would relay for the Internet. */
    bool outsider;
};

/* The tuple as routes see it: with the IPv4 destination that the rule would give it. */
struct tuple nat64_routed_tuple(const struct nat_rule *rule, const struct tuple *tuple);
/* Of the rules for the longest prefix, one that would serve the packet; else the first. */
struct nat_match nat64_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                            bool from_outside);
struct nat_match snat_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                           unsigned egress, bool from_outside);
/* The rule that would translate the tuple towards `remote`, between those ports. */
struct nat_match snat_match(const struct snapshot *snapshot, const struct tuple *inside,
                            const struct addr *remote, unsigned in, unsigned out);
/* Whether some `snat` or `nat64` rule would claim a packet between these addresses. */
bool snat_covers(const struct snapshot *snapshot, const struct tuple *tuple);
/*
 * True if a `dnat` service on an address of the rule's pool forwards a port to the inside endpoint.
 * That becomes the destination of `outside`.
 */
bool snat_forwarded_port(const struct snapshot *snapshot, const struct nat_rule *rule,
                         const struct tuple *inside, struct tuple *outside);

static inline const struct static_options *static_rule_at(const struct snapshot *snapshot,
                                                          uint32_t index)
{
    return index == PREFIX_NONE ? NULL : &snapshot->static_rules[index];
}

static inline const struct static_options *static_rule_inside(const struct snapshot *snapshot,
                                                              const struct addr *addr)
{
    return static_rule_at(snapshot, prefix_table_find(snapshot->static_inside_table, addr));
}

static inline const struct static_options *static_rule_outside(const struct snapshot *snapshot,
                                                               const struct addr *addr)
{
    return static_rule_at(snapshot, prefix_table_find(snapshot->static_outside_table, addr));
}

/* An inside prefix may have a rule for each way out. */
const struct static_options *static_rule_leaving(const struct snapshot *snapshot,
                                                 const struct addr *inside, unsigned out);
bool static_rule_maps(const struct snapshot *snapshot, const struct addr *outside,
                      const struct addr *inside);

/* Whether the address lies inside a NAT rule, and so is believed only where it is routed. */
static inline bool snapshot_is_inside(const struct snapshot *snapshot, const struct addr *addr)
{
    return snapshot_is_snat_source(snapshot, addr) ||
           (snapshot->static_rule_count && static_rule_inside(snapshot, addr));
}

/*
 * Whether the route, which may be NULL, is the default one out of a NAT rule's port, and would take
 * an inside address there from another port. That address's own route has gone.
 */
static inline bool route_leaks_inside(const struct snapshot *snapshot, const struct route *route,
                                      const struct addr *dst, unsigned arrival)
{
    return route && !prefix_written_length(&route->to) && route->port != arrival &&
           snapshot->ports[route->port].faces_outside && snapshot_is_inside(snapshot, dst);
}

/* Whether the target would answer the client directly, unless the source is translated too. */
bool snapshot_on_one_link(const struct snapshot *snapshot, const struct addr *client,
                          const struct addr *target);
/* The same, or the router that it is behind would. */
bool snapshot_answers_bypass(const struct snapshot *snapshot, const struct addr *client,
                             const struct addr *target);
