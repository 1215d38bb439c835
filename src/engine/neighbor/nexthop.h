/*
 * Next hops: where a packet leaves, and with which MACs. Each worker has its own table. Beside it:
 * arp_nd.h resolves them, unresolved.h bounds those that wait, transmit.h sends, and mld.h.
 */
#pragma once

#include "weir/flow/store.h"

#include "engine/core/context.h"
#include "engine/core/token_bucket.h"
#include "mld.h"

/*
 * A reference is a generation and a slot. No hop has the first two generations: a new flow has
 * zero, and one that must look its hop up again has HOP_FORGOTTEN, with the slot that it had. A
 * side with HOP_BARRED counts as having no route, until its flow is revalidated.
 */
enum { HOP_BARRED = 1 };
enum { HOP_SLOT_MASK = 0xffff, HOP_FORGOTTEN = 1 << 16, HOP_FIRST_GENERATION = 2 << 16 };

static inline uint32_t hop_ref_forgotten(uint32_t ref)
{
    return ref > HOP_BARRED ? (ref & HOP_SLOT_MASK) | HOP_FORGOTTEN : ref;
}

/* The side's next packet takes the slow path, and the same gateway if it still may. */
static inline void flow_forget_hop(struct flow *flow, enum side side)
{
    flow->hops[side] = hop_ref_forgotten(flow->hops[side]);
}

static inline void flow_forget_hops(struct flow *flow)
{
    flow_forget_hop(flow, ORIGINAL);
    flow_forget_hop(flow, REPLY);
}

/* What the kernel's frames come from. It does not care, but a bridge or a filter may. */
#define HOST_PEER_MAC ((struct mac){{0x02, 0, 0, 0, 0, 0xfe}})

enum hop_state {
    HOP_RESOLVING,
    HOP_FAILED,
    HOP_REACHABLE,
    HOP_STATIC,
    HOP_GIVEN, /* a sender's MAC, or one made up offline */
    HOP_LOOP,  /* back into the engine */
    HOP_HOST,
};

struct hop {
    alignas(64) struct store_key key; /* the address, with the port as its number */
    union {
        struct mac dst;
        struct {
            uint16_t older, newer; /* while it is unresolved, its place in a hop_list */
        };
    };
    struct mac src;
    uint32_t ref;      /* slot and generation: flows cache it */
    uint16_t fast_mtu; /* zero unless the MAC is known */
    uint16_t vlan;
    uint8_t device, state, probes;
    bool used; /* since it was last confirmed */
    uint16_t held;
    uint16_t probed_ms;
    uint32_t confirmed_ms;
};

static_assert(sizeof(struct hop) == 64, "a hop is one cache line");

/* Each link is a slot plus one, or 0. */
struct hop_list {
    uint16_t oldest, newest;
};

struct hops {
    struct store store;
    uint32_t unresolved, held;
    struct hop *recent;         /* spares stateless packets a lookup */
    uint32_t by_last_byte[256]; /* references, which spare one to a subnet of backends */
    struct hop loop, host, sender;
    uint32_t review_slot, preresolve_at, announce_at, announce_rounds;
    uint64_t review_ms, preresolve_ms, announce_ms;
    uint64_t announce_devices;     /* a bit for each */
    struct hop_list holding, idle; /* the unresolved ones with packets, and those without */
    struct bucket resolutions;
    uint64_t link_up_ms[DEVICES_MAX];
    struct mld mld;
    struct random random; /* apart, so that no timer changes the port that `explain` foretold */
};

static inline struct hop *hop_at(const struct hops *hops, uint32_t ref)
{
    return (struct hop *)hops->store.entries + (ref & HOP_SLOT_MASK);
}

static inline unsigned hop_port(const struct hop *hop)
{
    return hop->key.number;
}

static inline bool hop_is_unresolved(const struct hop *hop)
{
    return hop->state == HOP_RESOLVING || hop->state == HOP_FAILED;
}

static inline uint32_t hop_mtu(const struct worker_ctx *ctx, const struct hop *hop)
{
    return hop->state == HOP_LOOP ? UINT32_MAX : ctx_port(ctx, hop_port(hop))->options.mtu;
}

/* A hop, or the reason that there is none. */
struct nexthop_result {
    struct hop *hop;
    enum drop refusal;
};

/* Why the route, which may be NULL, takes nothing to the address. Else DROP_NONE. */
enum drop route_refusal(const struct route *route, const struct addr *dst);

struct hop *hop_find(const struct worker_ctx *ctx, unsigned port, const struct addr *addr);
/* Finds or adds a neighbor on the port's link. */
struct nexthop_result hop_neighbor(struct worker_ctx *ctx, unsigned port, const struct addr *addr);
struct nexthop_result hop_resolve_route(struct worker_ctx *ctx, const struct route *route,
                                        struct addr dst);

/* The route may be NULL. Stateless packets mostly follow the last one to its gateway. */
static inline struct nexthop_result hop_by_route(struct worker_ctx *ctx, const struct route *route,
                                                 const struct addr *dst)
{
    struct hop *recent = ctx->hops->recent;

    if (likely(route && recent && addr_equal(&recent->key.addr, &route->via) &&
               hop_port(recent) == route->port))
        return (struct nexthop_result){recent, DROP_NONE};
    return hop_resolve_route(ctx, route, *dst);
}

/* By route, or back into the engine for an address of weir's own. */
struct nexthop_result hop_towards(struct worker_ctx *ctx, const struct addr *dst);
/* For a flow's replies to the MAC that its client sent from. */
struct hop *hop_remember_sender(struct worker_ctx *ctx, unsigned port, const struct mac *mac);
/* These two are good until they are next called. */
struct hop *hop_to_host(struct worker_ctx *ctx, unsigned port);
struct hop *hop_to_sender(struct worker_ctx *ctx, unsigned port, const struct mac *mac);

/* On the host's own link. A group, or a DHCP client with no address yet, has the frame's MAC. */
struct nexthop_result hop_for_host(struct worker_ctx *ctx, const struct packet *packet);

struct hop *hop_back_unresolved(struct worker_ctx *ctx, const struct packet *packet,
                                const struct route *route, struct nexthop_result via);

/*
 * For an answer to the packet's source. Under a flood, an unknown source on the link gets it at the
 * MAC that sent the packet, so that forged ones cause no broadcasts and nothing is held for them.
 */
static inline struct hop *hop_back(struct worker_ctx *ctx, const struct packet *packet,
                                   const struct route *route, const struct addr *src)
{
    struct nexthop_result via = hop_by_route(ctx, route, src);

    if (likely(via.hop && !hop_is_unresolved(via.hop)))
        return via.hop;
    return hop_back_unresolved(ctx, packet, route, via);
}

/* For a hop up to HOP_STATIC. */
struct neighbor_view hop_view_of(const struct worker_ctx *ctx, const struct hop *hop);
void hop_set_state(struct worker_ctx *ctx, struct hop *hop, enum hop_state state);
void hop_remove(struct worker_ctx *ctx, struct hop *hop);
void hops_init(struct worker_ctx *ctx);
/* Brings the hops in line with a new snapshot, and makes flows look theirs up again. */
void hops_reroute(struct worker_ctx *ctx);
