/* Next hops: where a packet leaves, and with which MACs. Each worker has its own table. */
#pragma once

#include "engine/core/context.h"

enum { HOP_SLOT_MASK = 0xffff };

static inline struct hop *hop_at(const struct engine *engine, uint32_t ref)
{
    return (struct hop *)engine->hops.store.entries + (ref & HOP_SLOT_MASK);
}

static inline unsigned hop_port(const struct hop *hop)
{
    return hop->key.number;
}

static inline bool hop_is_unresolved(const struct hop *hop)
{
    return hop->state == HOP_RESOLVING || hop->state == HOP_FAILED;
}

static inline uint32_t hop_mtu(const struct engine *engine, const struct hop *hop)
{
    return hop->state == HOP_LOOP ? UINT32_MAX : engine_port(engine, hop_port(hop))->options.mtu;
}

/* A hop, or the reason that there is none. */
struct way {
    struct hop *hop;
    enum drop refusal;
};

struct hop *hop_find(const struct engine *engine, unsigned port, const struct addr *addr);
/* Finds or adds a neighbor on the port's link. */
struct way hop_neighbor(struct engine *engine, unsigned port, const struct addr *addr);
struct way hop_resolve_route(struct engine *engine, const struct route *route, struct addr dst);

/* The route may be NULL. Stateless packets mostly follow the last one to its gateway. */
static inline struct way hop_by_route(struct engine *engine, const struct route *route,
                                      const struct addr *dst)
{
    struct hop *recent = engine->hops.recent;

    if (likely(route && recent && addr_equal(&recent->key.addr, &route->via) &&
               hop_port(recent) == route->port))
        return (struct way){recent, DROP_NONE};
    return hop_resolve_route(engine, route, *dst);
}

/* By route, or back into the engine for an address of weir's own. */
struct way hop_towards(struct engine *engine, const struct addr *dst);
/* Where the packets of one side of a flow go. The flow remembers it. */
struct way hop_of_flow(struct engine *engine, struct flow *flow, enum side side);
/* These two are good until they are next called. */
struct hop *hop_to_host(struct engine *engine, unsigned port);
struct hop *hop_to_sender(struct engine *engine, unsigned port, const struct mac *mac);

struct hop *hop_back_unresolved(struct engine *engine, const struct packet *packet,
                                const struct route *route, struct way way);

/*
 * For an answer to the packet's source. Under a flood, an unknown source on the link gets it at the
 * MAC that sent the packet, so that forged ones cause no broadcasts and nothing is held for them.
 */
static inline struct hop *hop_back(struct engine *engine, const struct packet *packet,
                                   const struct route *route, const struct addr *src)
{
    struct way way = hop_by_route(engine, route, src);

    if (likely(way.hop && !hop_is_unresolved(way.hop)))
        return way.hop;
    return hop_back_unresolved(engine, packet, route, way);
}

void hop_set_state(struct engine *engine, struct hop *hop, enum hop_state state);
void hop_remove(struct engine *engine, struct hop *hop);
void hops_init(struct engine *engine);
/* Brings the hops in line with a new snapshot, and makes flows look theirs up again. */
void hops_reroute(struct engine *engine);
