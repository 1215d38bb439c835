/* In a cluster: what each flow's record knows of its copies on other nodes. sync/ keeps it so. */
#pragma once

#include "weir/engine/replication.h"

#include "role.h"

/* How long a flow outlives its timeout, so that news of a last-moment packet can arrive. */
enum { SYNC_GRACE_MS = 2000 };

/* A worker that stands still for the first may miss a failover. It waits the second at most. */
enum { SYNC_PAUSE_MS = 250, SYNC_RESUMING_MS = 5000 };

/* Of a copy from the state file, until a peer mentions it or a packet uses it. */
enum { PHASE_UNHEARD = UINT8_MAX };

/* One for each record. All zero is a flow of this node's that no other has heard of. */
struct sync_state {
    uint32_t known_ms; /* the last activity that the other holders know of */
    uint8_t owner;
    uint8_t carrier : 7; /* the last node beside its holders to carry it, or NODE_SELF */
    uint8_t suspect : 1; /* from before a stop or a long pause, and not confirmed since */
    uint8_t phase;       /* as the other holders know it */
    uint8_t synced : 1;
    uint8_t unsynced : 1; /* it got its port while this node may have lacked some flows */
    uint8_t carried : 1;  /* a packet has used it here */
    uint8_t stale : 2;    /* a bit a side: its numbers came from a peer, and may have moved on */
    uint8_t rounds : 2;
    uint8_t dirty : 1; /* the others may lack its numbers, though `known_ms` does not show it */
};

struct copies {
    struct membership membership; /* the control core writes it */
    uint64_t turn_ms, resumed_ms; /* this worker's last turn, and its first after a pause */
    uint64_t absent_ms;           /* its last turn before a pause that made the flows suspect */
    struct sync_state states[];
};

#define MEMBERSHIP(ctx, member) __atomic_load_n(&(ctx)->copies->membership.member, __ATOMIC_RELAXED)

static inline struct sync_state *sync_state_of(const struct worker_ctx *ctx,
                                               const struct flow *flow)
{
    return &ctx->copies->states[flow_number(&ctx->flows, flow)];
}

static inline bool flow_is_synced(const struct worker_ctx *ctx, const struct flow *flow)
{
    return ctx->copies && sync_state_of(ctx, flow)->synced;
}

/* In a failover pair every flow is the master's, whichever node opened it. */
static inline bool flow_is_copy(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (!ctx->copies)
        return false;
    return role_is_elected(ctx) ? flow_is_synced(ctx, flow) && role_is_given_up(ctx)
                                : sync_state_of(ctx, flow)->owner != NODE_SELF;
}

/* The homes, by index, whose ports such a flow takes. A pair's nodes share all of theirs. */
static inline uint64_t homes_of(const struct worker_ctx *ctx, uint32_t id)
{
    uint32_t active = target_active(ctx_target(ctx, id));

    return role_is_elected(ctx) ? UINT64_MAX : active == NO_NODE ? 0 : 1ULL << active;
}

static inline uint64_t worker_resumed_ms(const struct worker_ctx *ctx)
{
    const struct copies *copies = ctx->copies;

    return copies->turn_ms && ctx->now_ms > copies->turn_ms + SYNC_PAUSE_MS ? ctx->now_ms
                                                                            : copies->resumed_ms;
}

/* The homes of which this node may lack flows, and so opens none. */
static inline uint64_t homes_closed(const struct worker_ctx *ctx)
{
    uint64_t heard_ms = __atomic_load_n(&ctx->copies->membership.heard_ms, __ATOMIC_ACQUIRE);
    uint64_t resumed_ms = worker_resumed_ms(ctx);

    return heard_ms && heard_ms < resumed_ms && ctx->now_ms < resumed_ms + SYNC_RESUMING_MS
               ? UINT64_MAX
               : MEMBERSHIP(ctx, unready);
}

static inline bool sync_admits(const struct worker_ctx *ctx, uint32_t id)
{
    return MEMBERSHIP(ctx, admitting) && !(homes_of(ctx, id) & homes_closed(ctx));
}

/* What seems left of an old connection may be a new one, which this node has yet to hear of. */
static inline bool sync_may_clear_tuple(const struct worker_ctx *ctx, const struct flow *flow)
{
    return !ctx->copies ||
           (sync_admits(ctx, flow->id) && !(role_is_elected(ctx) && role_is_given_up(ctx)) &&
            homes_closed(ctx) != UINT64_MAX);
}

static inline uint32_t untold_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (uint32_t)ctx->now_ms - sync_state_of(ctx, flow)->known_ms;
}

/*
 * How long it has been idle for sure. A node tells of a flow's traffic only twice in a timeout, so
 * one that has just been given the traffic knows nothing of the time before.
 */
static inline uint32_t flow_surely_idle_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    /* After a pause the worker may be first, and the control core has yet to note a move. */
    uint64_t moved_ms = flow_is_synced(ctx, flow)
                            ? RTE_MAX(MEMBERSHIP(ctx, changed_ms), worker_resumed_ms(ctx))
                            : 0;
    uint32_t idle_ms = flow_idle_ms(ctx, flow);

    return moved_ms && moved_ms + idle_ms > ctx->now_ms
               ? ctx->now_ms - RTE_MIN(moved_ms, ctx->now_ms)
               : idle_ms;
}

/* Whether this node can know that the flow has been idle on all of them. */
static inline bool sync_judges_idleness(const struct worker_ctx *ctx, const struct flow *flow)
{
    /* A restored one may have gone on elsewhere meanwhile. */
    bool is_shared = flow_is_synced(ctx, flow) || (ctx->copies && flow->imported);

    return !is_shared || (!flow_is_copy(ctx, flow) && MEMBERSHIP(ctx, complete));
}

/* Whether this node's view of the flow's backend or rule is the one that counts. */
static inline bool sync_judges_teardown(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (!flow_is_copy(ctx, flow))
        return true;

    const struct sync_state *sync = sync_state_of(ctx, flow);

    return !role_is_elected(ctx) && sync->carried &&
           !(MEMBERSHIP(ctx, connected) & node_bit(sync->owner));
}
