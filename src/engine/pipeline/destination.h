/* What a packet's destination is to weir. */
#pragma once

#include "engine/core/context.h"

struct destination {
    const struct site *site;   /* set only for a port's or a service's address */
    const struct pool *pool;   /* set only if the pool could have handed out this port */
    const struct route *route; /* set only for an address that is not weir's */
    bool is_ours;
    /* The port that it lies behind. A public pool counts as lying behind its rule's `out`. */
    unsigned egress;
};

static inline struct destination destination_of(const struct engine *engine,
                                                const struct tuple *tuple, const struct site *site)
{
    const struct snapshot *snapshot = engine->snapshot;
    struct destination destination = {.site = site_is_ours(site) ? site : NULL,
                                      .egress = PORT_NONE};
    struct prefix_cursor cursor = {0};
    uint32_t index;

    destination.is_ours = destination.site || snapshot_has_retired(snapshot, &tuple->dst);
    /* Pools may share an address if their ports are apart. */
    while (!destination.pool && snapshot_pool(snapshot, &tuple->dst) &&
           (index = prefix_table_next(snapshot->pool_table, &tuple->dst, &cursor)) != PREFIX_NONE) {
        destination.is_ours = true;
        if (pool_offers(snapshot, &snapshot->pools[index], &tuple->dst, tuple->protocol,
                        ntohs(tuple->dst_port))) {
            destination.pool = &snapshot->pools[index];
            destination.egress = destination.pool->out;
        }
    }
    if (!destination.is_ours)
        destination.route = snapshot_route(engine->snapshot, &tuple->dst);
    if (destination.route)
        destination.egress = destination.route->port;
    return destination;
}

/* An inside source is believed only on a port that routes back to it. */
static inline bool routes_back(const struct engine *engine, const struct packet *packet,
                               const struct addr *source)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    if (meta->loops || meta->flags & META_FROM_HOST)
        return true;

    const struct route *route = snapshot_route(engine->snapshot, source);

    return route && route->port == meta->port;
}
