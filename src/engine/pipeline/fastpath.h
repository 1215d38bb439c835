/* The fast paths, and a frame of a burst as they see it. */
#pragma once

#include "weir/policy/classify.h"

#include "engine/forward/rewrite.h"
#include "engine/handoff/packet_ring.h"
#include "pipeline.h"

/*
 * Below FASTPATH_NONE, a frame is for weir's MAC and has a plain, sound IP header. Its family is
 * added to the fast path.
 */
enum fastpath {
    FASTPATH_FLOW = 0,                        /* the index has a candidate for it */
    FASTPATH_STUB = FASTPATH_FLOW + FAMILIES, /* and that is a stub */
    FASTPATH_NO_FLOW = FASTPATH_STUB + FAMILIES,
    FASTPATH_NONE = FASTPATH_NO_FLOW + FAMILIES,
    FASTPATH_HANDED_OFF, /* by another worker's slow path, with its metadata */
    FASTPATH_DROPPED,
};

struct rx_packet {
    struct rte_mbuf *frame;
    uint8_t *ip;
    struct hash_slot slot; /* of its tuple in the flow table */
    uint32_t candidate;    /* a value of the index */
    uint16_t size;         /* of the datagram */
    uint8_t port, fastpath;
};

/*
 * Finishes packets for as long as they are in its fast path and it is sure of them, and returns the
 * first that it has left as it came. A burst ends with one that is in no such fast path.
 */
typedef struct rx_packet *fastpath_run(struct worker_ctx *ctx, struct rx_packet *rx_packet);

/* Defines NAME[FAMILIES] from an inline body, so that each family gets a loop of its own. */
#define FASTPATH_RUN(name, body, family)                                           \
    static __attribute__((flatten)) struct rx_packet *name(struct worker_ctx *ctx, \
                                                           struct rx_packet *at)   \
    {                                                                              \
        return body(ctx, at, family);                                              \
    }
#define FASTPATH_RUNS(name, body)         \
    FASTPATH_RUN(name##_ipv4, body, IPV4) \
    FASTPATH_RUN(name##_ipv6, body, IPV6) \
    fastpath_run *const name[FAMILIES] = {name##_ipv4, name##_ipv6}

static __rte_always_inline struct datagram_at rx_packet_datagram(const struct rx_packet *rx_packet,
                                                                 enum family family)
{
    return (struct datagram_at){rx_packet->frame, rx_packet->ip, rx_packet->size, family};
}

static __rte_always_inline struct flow_key datagram_key(struct datagram_at at)
{
    uint8_t *addresses = ip_addresses(at.ip, at.family);

    return (struct flow_key){addresses, addresses + addr_size(at.family), datagram_payload(at),
                             *ip_protocol(at.ip, at.family), at.family};
}

/* For TCP and UDP, whose ports under a plain header follow the addresses. */
static __rte_always_inline unsigned datagram_owner(const struct worker_ctx *ctx,
                                                   struct datagram_at at)
{
    return ctx->ownership->reta[ownership_sum(ctx->ownership, 0, ip_addresses(at.ip, at.family),
                                              2 * (addr_size(at.family) + sizeof(be16)))];
}

/* For a frame that the index had no candidate for. An earlier packet may have opened its flow
 * since. */
static inline bool fastpath_may_have_flow(const struct worker_ctx *ctx,
                                          const struct rx_packet *rx_packet)
{
    return unlikely(engine_of(ctx)->lookups_stale) &&
           tag_index_candidate(&ctx->flows.index, rx_packet->slot) != TAG_ABSENT;
}

/* For TCP other than a SYN, or UDP. */
static inline void classify_plain(const struct snapshot *snapshot, const struct tuple *tuple,
                                  unsigned port, struct verdict *verdict)
{
    bool udp = tuple->protocol == IPPROTO_UDP;

    classify(snapshot,
             &(struct classify_key){tuple, &tuple->src, udp ? KIND_UDP : KIND_TCP, port,
                                    .trackable = true, .opens = udp},
             verdict);
}

static inline uint32_t fastpath_hand_off(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                         unsigned worker, enum family family, uint8_t flags)
{
    return packet_stage(
        ctx, worker,
        (struct handed_packet){rx_packet->frame, rx_packet->size, rx_packet->port, family, flags});
}

/* In fast_flow.c, which also takes stubs' packets, fast_static.c, fast_cookie.c and fast_handoff.c.
 */
extern fastpath_run *const flow_fastpath_runs[FAMILIES];
extern fastpath_run *const routed_flow_fastpath_runs[FAMILIES];
extern fastpath_run *const static_fastpath_runs[FAMILIES];
extern fastpath_run *const cookie_fastpath_runs[FAMILIES];
extern fastpath_run *const owner_fastpath_runs[FAMILIES];

/* Where the static rules are too many for the cache, fetches those that a burst will need. */
void static_fastpath_prefetch(const struct snapshot *snapshot, const struct rx_packet *first,
                              const struct rx_packet *end);
/* In fast_open.c. It may finish a packet by the slow path, so it is no run. False if it leaves it.
 */
bool open_fastpath(struct worker_ctx *ctx, const struct rx_packet *rx_packet);
/* Fetches what some packets will need, should they open a mapped or routed flow. Returns their end.
 */
const struct rx_packet *open_fastpath_prefetch(struct worker_ctx *ctx,
                                               const struct rx_packet *first,
                                               const struct rx_packet *end);
/* In fast_route.c. False if it leaves the packet. */
bool route_fastpath(struct worker_ctx *ctx, const struct rx_packet *rx_packet, bool handed);
/* Writes the burst's SYN-ACKs. */
void cookie_fastpath_sign(struct worker_ctx *ctx);

struct first_packet {
    struct rx_packet rx_packet;
    const char *note; /* for a trace, if it has no flow */
};

/*
 * In burst.c. Takes a GSO frame's first packet, from the device unless it is `handed`. True if a
 * fast path has queued it or handed it off, which a trace has yet to be told.
 */
bool receive_first(struct worker_ctx *ctx, unsigned device, struct rte_mbuf *frame,
                   const struct handed_packet *handed, struct first_packet *taken);
