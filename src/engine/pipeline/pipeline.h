/*
 * The order of things. A burst (burst.c) goes to the fast paths (fastpath.h). What they leave is
 * parsed and looked up in slowpath.c, and goes on in slow_flow.c if it has a flow, or else admit.c.
 */
#pragma once

#include "weir/policy/classify.h"

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/nat/nat.h"
#include "engine/setup/revalidate.h"
#include "engine/synproxy/offer.h"
#include "engine/tcp/tcp.h"
#include "engine/vrrp/vrrp.h"
#include "gso.h"
#include "journal.h"
#include "reroute.h"
#include "stalls.h"

#define DISPATCH_ANY_SIZE UINT32_MAX

/* One worker's engine: the folders' states. Its context points to them, and to a cluster's. */
struct engine {
    struct worker_ctx ctx;
    struct handoff handoff;
    struct hops hops;
    struct output output;
    struct balance balance;
    struct nat nat;
    struct review review;
    struct conntrack conntrack;
    struct tcp_state tcp;
    struct synproxy synproxy;
    struct journal journal;

    struct engine *const *all_engines;
    uint64_t serial, routing_serial, flows_serial; /* of the snapshot, when it was adopted */
    uint64_t gateways_serial;
    uint64_t created_before; /* flows, when timers last had their turn */
    uint64_t chores_ms;
    uint64_t crossing_until_ms; /* packets have gone from IPv4 to IPv6 lately */
    uint64_t routing_until_ms;  /* routed flows have opened lately */
    bool lookups_stale;         /* the slow path has run since this burst was looked up */
    bool statics_wait;          /* some worker may have a flow that is older than its static rule */
    bool logs_nat;

    engine_selector *selector;
    flow_observer *flow_observer;
    void *flow_observer_context;
    /* A burst's SYN-ACKs. They are in the devices' queues, and are written once all are signed. */
    struct unsigned_answers {
        unsigned count;
        struct unsigned_answer {
            uint8_t *ip;
            struct offer offer;
            uint8_t family;
        } answers[BURST_MAX];
        struct cookie_input inputs[BURST_MAX];
    } unsigned_answers;
    struct vrrp vrrp;
    struct gso_state gso;
    struct reroute reroute;
    struct stalls stalls;
};

static inline struct engine *engine_of(const struct worker_ctx *ctx)
{
    return container_of((struct worker_ctx *)ctx, struct engine, ctx);
}

static inline void statics_await_review(struct engine *engine, const struct snapshot *snapshot)
{
    engine->statics_wait = engine->ctx.workers > 1 && snapshot->static_rule_count;
}

/* Some flows have yet to be revalidated after a change. */
static inline bool is_reviewing(const struct worker_ctx *ctx)
{
    return engine_of(ctx)->review.left | engine_of(ctx)->reroute.left;
}

/* burst.c */

/* What engine_receive() does, in three parts, but for counting the frames. */
void receive_begin(struct worker_ctx *ctx);
void receive_frames(struct worker_ctx *ctx, unsigned device, struct rte_mbuf **frames,
                    unsigned count);
void receive_end(struct worker_ctx *ctx);
void receive_handed_off(struct worker_ctx *ctx, const struct handed_packet *packets,
                        unsigned count);

/* slowpath.c */

/* Takes an untagged frame that has its metadata. */
void dispatch_frame(struct worker_ctx *ctx, struct rte_mbuf *frame, uint32_t mtu);
void dispatch_backlog(struct worker_ctx *ctx);

/* After each packet, so that its flow stays in order: its events, and the packets it set free. */
static inline void dispatch_again(struct worker_ctx *ctx)
{
    if (unlikely(ctx->holds.again | engine_of(ctx)->conntrack.events.count))
        dispatch_backlog(ctx);
}

/* slow_flow.c */

/* With an identifier of zero, a request's tuple looks like a reply's. */
static inline bool ping_goes_wrong_way(enum packet_kind kind, enum side side)
{
    return kind == (side == ORIGINAL ? KIND_ECHO_REPLY : KIND_ECHO_REQUEST);
}

/* Whether the packet must be treated as if the flow were not there. That may end the flow. */
bool flow_yields(struct worker_ctx *ctx, struct flow *flow, enum side side,
                 const struct packet *packet);
/* Why the flow takes no packet from there. Else DROP_NONE. */
enum drop flow_screen(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      const struct packet_meta *meta);
void flow_receive(struct worker_ctx *ctx, struct flow *flow, enum side side, struct packet *packet);

/* admit.c */

void admit_packet(struct worker_ctx *ctx, struct packet *packet);
/* For one that this worker owns, and that no other node need be asked about. */
void admit_classified(struct worker_ctx *ctx, struct packet *packet, const struct classify_key *key,
                      const struct verdict *verdict);
/* Returns the datagram if the fragment completes it. */
struct rte_mbuf *admit_fragment(struct worker_ctx *ctx, struct packet *fragment);

/* For a packet that is no fragment, and has just been looked up. */
static inline void dispatch_whole(struct worker_ctx *ctx, struct packet *packet, struct match match)
{
    if (match.flow && !flow_yields(ctx, match.flow, match.side, packet))
        flow_receive(ctx, match.flow, match.side, packet);
    else
        admit_packet(ctx, packet);
}

/* message_dispatch.c */

/* Hands packets to other workers, and acts on a bounded number of theirs. True if there was any. */
bool peers_work(struct worker_ctx *ctx);

/* flow_events.c */

void flow_events_read(struct worker_ctx *ctx);
/* After a change of who reads of flows' openings and ends. */
void flow_events_subscribe(struct engine *engine);
struct flow_view flow_view_of(const struct worker_ctx *ctx, const struct flow *flow);

/* nat_review.c */

void nat_review_adopt(struct engine *engine, bool rerouted);
/* A bounded share of it, for a worker that `names_holders`. True if there was any. */
bool nat_review_work(struct worker_ctx *ctx);

/* timers.c */

/* A bounded share of expiry and revalidation. True if there was any. */
bool flows_work(struct worker_ctx *ctx);
uint64_t flows_next_ms(const struct worker_ctx *ctx);
