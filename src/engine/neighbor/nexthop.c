#include "nexthop.h"

#include "engine/core/packet_count.h"
#include "engine/forward/unanswered.h"
#include "engine/sync/sync.h"
#include "unresolved.h"

enum { GENERATION_STEP = HOP_SLOT_MASK + 1 };

/* No hop has generation zero, so a new flow's reference matches none. */
static void invalidate(struct engine *engine, struct hop *hop)
{
    uint32_t generation = (hop->ref & ~HOP_SLOT_MASK) + GENERATION_STEP;

    hop->ref = (generation ? generation : GENERATION_STEP) | (uint32_t)(hop - hop_at(engine, 0));
    engine->hops.recent = NULL;
}

void hops_init(struct engine *engine)
{
    invalidate(engine, hop_at(engine, 0));
    engine->hops.loop.state = HOP_LOOP;
    engine->hops.host.state = HOP_HOST;
    engine->hops.sender.state = HOP_GIVEN;
}

static void attach(const struct engine *engine, struct hop *hop)
{
    const struct port *port = engine_port(engine, hop_port(hop));

    hop->src = port->mac;
    hop->vlan = port->options.vlan;
    hop->device = port->options.device;
    hop->fast_mtu = hop_is_unresolved(hop) ? 0 : port->options.mtu;
}

void hop_set_state(struct engine *engine, struct hop *hop, enum hop_state state)
{
    if (hop_is_unresolved(hop))
        unresolved_remove(engine, hop);
    hop->state = state;
    if (hop_is_unresolved(hop))
        unresolved_add(engine, hop);
    hop->probes = 0;
    hop->used = false;
    hop->confirmed_ms = engine->now_ms;
    attach(engine, hop);
}

static struct way add(struct engine *engine, const struct store_key *key, enum hop_state state,
                      const struct mac *mac)
{
    bool crowded = state == HOP_RESOLVING && !unresolved_has_room(engine);
    struct hop *hop = crowded ? NULL : store_add(&engine->hops.store, key);

    if (!hop)
        return (struct way){.refusal = DROP_NEIGHBOR_TABLE_FULL};
    *hop = (struct hop){.key = *key, .dst = *mac, .ref = hop->ref, .state = HOP_GIVEN};
    invalidate(engine, hop);
    hop_set_state(engine, hop, state);
    return (struct way){hop, DROP_NONE};
}

void hop_remove(struct engine *engine, struct hop *hop)
{
    if (hop_is_unresolved(hop)) {
        unresolved_drop_held(engine, hop, DROP_NEIGHBOR_UNRESOLVED);
        unresolved_remove(engine, hop);
    }
    invalidate(engine, hop);
    store_remove(&engine->hops.store, hop);
}

struct hop *hop_find(const struct engine *engine, unsigned port, const struct addr *addr)
{
    return store_find(&engine->hops.store, &(struct store_key){.addr = *addr, .number = port});
}

static struct mac made_up_mac(const struct addr *addr)
{
    struct mac mac = {{0x02, addr_family(addr) == IPV4 ? 0x04 : 0x06}};

    memcpy(mac.bytes + 2, &addr->words[3], sizeof(be32));
    return mac;
}

struct way hop_neighbor(struct engine *engine, unsigned port, const struct addr *addr)
{
    struct hop *hop = engine->hops.recent;

    if (!hop || hop_port(hop) != port || !addr_equal(&hop->key.addr, addr))
        hop = hop_find(engine, port, addr);
    if (hop) {
        engine->hops.recent = hop;
        return (struct way){hop, DROP_NONE};
    }

    const struct mac *fixed = snapshot_neighbor(engine->snapshot, addr);
    struct mac mac = fixed ? *fixed : made_up_mac(addr);
    enum hop_state state = fixed ? HOP_STATIC : engine->offline ? HOP_GIVEN : HOP_RESOLVING;
    struct way way = add(engine, &(struct store_key){.addr = *addr, .number = port}, state, &mac);

    if (!way.hop && state != HOP_RESOLVING)
        return (struct way){hop_to_sender(engine, port, &mac), DROP_NONE};
    return way;
}

static bool is_subnet_broadcast(const struct route *route, const struct addr *dst)
{
    unsigned host_bits = 128 - route->to.length;

    if (addr_family(dst) != IPV4 || host_bits < 2)
        return false;
    return (uint32_t)((uint64_t)~ntohl(dst->words[3]) << (32 - host_bits)) == 0;
}

struct way hop_resolve_route(struct engine *engine, const struct route *route, struct addr dst)
{
    if (!route)
        return (struct way){.refusal = DROP_NO_ROUTE};
    if (!addr_is_unset(&route->via))
        return hop_neighbor(engine, route->port, &route->via);
    if (is_subnet_broadcast(route, &dst))
        return (struct way){.refusal = DROP_NOT_UNICAST};
    return hop_neighbor(engine, route->port, &dst);
}

struct way hop_towards(struct engine *engine, const struct addr *dst)
{
    if (snapshot_owns(engine->snapshot, dst))
        return (struct way){&engine->hops.loop, DROP_NONE};
    return hop_by_route(engine, snapshot_route(engine->snapshot, dst), dst);
}

struct hop *hop_to_host(struct engine *engine, unsigned port)
{
    struct hop *hop = &engine->hops.host;

    hop->key.number = port;
    hop->dst = engine_port(engine, port)->mac;
    /* The kernel ignores it, but a bridge or a filter may not like its own. */
    hop->src = (struct mac){{0x02, 0, 0, 0, 0, 0xfe}};
    hop->device = HOST_DEVICE;
    return hop;
}

struct hop *hop_to_sender(struct engine *engine, unsigned port, const struct mac *mac)
{
    struct hop *hop = &engine->hops.sender;

    hop->key.number = port;
    hop->dst = *mac;
    attach(engine, hop);
    return hop;
}

struct hop *hop_back_unresolved(struct engine *engine, const struct packet *packet,
                                const struct route *route, struct way way)
{
    unsigned port = packet_meta(packet->mbuf)->port;
    bool flooded =
        way.hop ? unresolved_is_flooded(engine) : way.refusal == DROP_NEIGHBOR_TABLE_FULL;

    if (flooded && route->port == port && addr_is_unset(&route->via))
        return hop_to_sender(engine, port, &packet_ethernet(packet)->src);
    return way.hop;
}

static struct way remembered_sender(struct engine *engine, const struct flow *flow)
{
    struct store_key key = {.number = flow->sender_port};

    memcpy(&key.scope, &flow->sender, sizeof(flow->sender));

    struct hop *hop = store_find(&engine->hops.store, &key);

    /* Senders' MACs are anybody's to forge, so they get only half of the table. */
    if (!hop && engine->hops.store.count < engine->hops.store.capacity / 2)
        hop = add(engine, &key, HOP_GIVEN, &flow->sender).hop;
    return (struct way){hop ? hop : hop_to_sender(engine, flow->sender_port, &flow->sender),
                        DROP_NONE};
}

static struct way find_way(struct engine *engine, const struct flow *flow, enum side side)
{
    if (side == REPLY && (flow->from_host || flow->flags & FLOW_VIA_SENDER)) {
        if (flow->sender_port >= engine->snapshot->port_count)
            return (struct way){.refusal = DROP_NO_ROUTE};
        return flow->from_host ? (struct way){hop_to_host(engine, flow->sender_port), DROP_NONE}
                               : remembered_sender(engine, flow);
    }

    struct addr dst = engine_tuple(engine, flow, side_other(side)).src;

    if (side == ORIGINAL && flow->flags & FLOW_ONE_WAY && flow->delivery == DELIVERY_DIRECT) {
        const struct route *route = snapshot_route(engine->snapshot, &dst);

        /* A router would send the packet straight back to the service's address. */
        return hop_by_route(engine, route && addr_is_unset(&route->via) ? route : NULL, &dst);
    }
    return hop_towards(engine, &dst);
}

struct way hop_of_flow(struct engine *engine, struct flow *flow, enum side side)
{
    struct hop *hop = hop_at(engine, flow->hops[side]);

    if (hop->ref == flow->hops[side])
        return (struct way){hop, DROP_NONE};

    struct way way = find_way(engine, flow, side);

    /* Without a hop, a side's packets keep to the slow path, where a copy learns from them. */
    bool learning = flow_is_shared(engine, flow) && share_of(engine, flow)->stale & 1 << side;
    bool watched = flow_is_watched(engine, flow) && unanswered_needs_packets(engine, flow, side);

    flow->hops[side] =
        way.hop && flow->lease_state != LEASE_IDLE && !learning && !watched ? way.hop->ref : 0;
    return way;
}

static bool still_fits(const struct engine *engine, const struct hop *hop)
{
    if (hop_port(hop) >= engine->snapshot->port_count)
        return false;

    const struct port *port = engine_port(engine, hop_port(hop));

    return hop->state != HOP_STATIC && hop->state != HOP_GIVEN &&
           port->options.device == hop->device && port->options.vlan == hop->vlan &&
           !snapshot_neighbor(engine->snapshot, &hop->key.addr);
}

void hops_reroute(struct engine *engine)
{
    struct store *store = &engine->hops.store;

    for (uint32_t slot = 0; slot < store->extent; slot++) {
        struct hop *hop = store_used_at(store, slot);

        if (hop && still_fits(engine, hop)) {
            invalidate(engine, hop);
            attach(engine, hop);
        } else if (hop) {
            hop_remove(engine, hop);
        }
    }
}
