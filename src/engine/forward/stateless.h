/* `static-nat` and plain `forwarding`: what passes with no flow. */
#pragma once

#include "engine/neighbor/nexthop.h"
#include "engine/pipeline/destination.h"

bool stateless_try_rules(struct engine *engine, struct packet *packet, bool flows_ruled_out);

/*
 * Takes the packet, and returns true, if static NAT claims it. Until `flows_ruled_out`, it claims
 * only what no flow or service could, which spares those packets hand-off and reassembly.
 */
static inline bool stateless_translate(struct engine *engine, struct packet *packet,
                                       bool flows_ruled_out)
{
    return engine->snapshot->static_rule_count &&
           stateless_try_rules(engine, packet, flows_ruled_out);
}

/* Whether static NAT passes the packet if no flow or service claims it. */
bool stateless_would_translate(const struct engine *engine, const struct packet *packet);
/* Whether the address is inside some static rule. */
bool stateless_covers(const struct engine *engine, const struct addr *source);

bool stateless_covers_way(const struct engine *engine, const struct addr *source, unsigned out);
/* Whether a rule maps the one to the other. */
bool stateless_maps(const struct engine *engine, const struct addr *outside,
                    const struct addr *inside);

/* Routes the packet as it is if `forwarding` allows that, and else drops it. */
void stateless_forward(struct engine *engine, struct packet *packet, const struct route *route);
/* Sends a packet on with the addresses of `to`, or with NULL, as it is. */
void stateless_send(struct engine *engine, struct packet *packet, struct way way,
                    const struct tuple *to, const char *note);

/* Whether the address lies inside a NAT rule, and so is believed only where it is routed. */
static inline bool is_inside(const struct engine *engine, const struct addr *addr)
{
    return snapshot_is_snat_source(engine->snapshot, addr) ||
           (engine->snapshot->static_rule_count && stateless_covers(engine, addr));
}

bool has_forged_inside_source(const struct engine *engine, const struct packet *packet);

/* Whether the source is inside, and the port does not route back to it. */
static inline bool has_forged_source(const struct engine *engine, const struct packet *packet)
{
    return (engine->snapshot->static_rule_count || engine->snapshot->snat_table) &&
           has_forged_inside_source(engine, packet);
}
