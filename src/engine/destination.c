#include "destination.h"

#include "port_search.h"

static bool hands_out(const struct engine *engine, const struct pool *pool,
                      const struct tuple *tuple)
{
    uint16_t port = ntohs(tuple->dst_port);

    return port_range_has(pool->ports, port) &&
           !(pool->has_sites &&
             snapshot_reserves(engine->snapshot, &tuple->dst, tuple->protocol, port));
}

struct destination destination_of(const struct engine *engine, const struct tuple *tuple,
                                  const struct site *site)
{
    const struct snapshot *snapshot = engine->snapshot;
    struct destination destination = {.site = site_is_ours(site) ? site : NULL,
                                      .egress = PORT_NONE};
    struct prefix_cursor cursor = {0};
    uint32_t index;

    destination.is_ours = destination.site;
    /* Pools may share an address if their ports are apart. */
    while (!destination.pool && snapshot_pool(snapshot, &tuple->dst) &&
           (index = prefix_table_next(snapshot->pool_table, &tuple->dst, &cursor)) != PREFIX_NONE) {
        destination.is_ours = true;
        if (hands_out(engine, &snapshot->pools[index], tuple)) {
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

bool routes_back(const struct engine *engine, const struct packet *packet,
                 const struct addr *source)
{
    const struct parcel *parcel = parcel_of(packet->mbuf);

    if (parcel->loops || parcel->flags & PARCEL_FROM_HOST)
        return true;

    const struct route *route = snapshot_route(engine->snapshot, source);

    return route && route->port == parcel->port;
}
