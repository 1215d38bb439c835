/*
 * What every part of one worker's engine may use: the snapshot, the time, flows and counters.
 * Beside it: packet_meta.h, packet_count.h for a packet's end, hold_queue.h and token_bucket.h.
 */
#pragma once

#include "weir/engine/inspect.h"
#include "weir/engine/symptoms.h"
#include "weir/flow/table.h"
#include "weir/net/packet.h"
#include "weir/policy/ownership.h"

#include "packet_meta.h"

enum {
    OUTPUT_MAX = 4096, /* frames that wait for one device */
    HOLD_MAX = 8192,   /* packets that wait for next hops and flows */
};

/* A queue of held packets is the number of its last node, or 0. The last leads to the first. */
struct holds {
    uint32_t mbufs;
    uint16_t first_free;
    uint16_t again; /* packets that are ready to be dispatched once more */
    struct hold_node {
        struct rte_mbuf *mbuf;
        uint16_t next;
        uint16_t length; /* in the last node */
    } nodes[HOLD_MAX + 1];
};

struct worker_ctx {
    const struct snapshot *snapshot;
    uint64_t now_ms;
    unsigned worker, workers;
    bool offline;
    uint16_t output_counts[HOST_DEVICE + 1];
    engine_observer *observer;
    void *observer_context;
    /* Set while `explain` takes the steps of flow set-up, which then decide but grant nothing. */
    struct dry_run *dry_run;
    struct rte_mempool *mbufs;
    const struct ownership *ownership;
    const struct accounts *all_accounts;
    struct account *accounts;

    /* Each folder's own state. Only its header defines it, so only the folders above can see in. */
    struct handoff *handoff;
    struct hops *hops;
    struct output *output;
    struct balance *balance;
    struct nat *nat;
    struct conntrack *conntrack;
    struct tcp_state *tcp;
    struct synproxy *synproxy;
    struct review *review;
    struct copies *copies; /* these two are NULL without a cluster */
    struct session_sync *session_sync;
    struct vrrp *vrrp;
    const struct role *role; /* the first worker's */

    struct flow_table flows;
    /* By record: see conntrack/journal_marks.h and conntrack/recovered.h. */
    uint8_t *journal_marks, *recovered;
    uint32_t *journal_stamps;
    struct random random;
    struct hash_key client_key; /* the same on every worker */
    struct counters counters;
    struct drop_example examples[DROP_COUNT];
    struct holds holds;
    struct rte_mbuf *outputs[HOST_DEVICE + 1][OUTPUT_MAX];
    uint64_t service_events[SERVICE_IDS_MAX][SERVICE_EVENT_COUNT];
    /* By the ids of its rules. */
    struct {
        uint16_t last;   /* that was counted, and so the cause of a drop that follows */
        uint16_t traced; /* that lets the packet in hand through */
        uint64_t hits[FIREWALL_IDS];
    } firewall;
    struct symptom_box {
        uint64_t count;
        uint32_t written, taken; /* the second by the control core */
        struct symptom examples[SYMPTOM_EXAMPLES];
    } symptoms[SYMPTOM_KINDS];
};

static inline const struct port *ctx_port(const struct worker_ctx *ctx, unsigned port)
{
    return &ctx->snapshot->ports[port];
}

static inline bool ctx_has_port(const struct worker_ctx *ctx, unsigned port)
{
    return port < ctx->snapshot->port_count && !port_is_vacant(ctx_port(ctx, port));
}

/* Another worker may name an id from a snapshot that this one has yet to see. */
static inline const struct target *ctx_target(const struct worker_ctx *ctx, uint32_t id)
{
    return &ctx->snapshot->targets[id < ctx->snapshot->target_count ? id : ID_NONE];
}

static inline const struct id_status *ctx_status(const struct worker_ctx *ctx, uint32_t id)
{
    return &ctx->snapshot->statuses[id < ctx->snapshot->target_count ? id : ID_NONE];
}

static inline void service_count(struct worker_ctx *ctx, uint32_t id, enum service_event event)
{
    ctx->service_events[id][event]++;
}

/* The worker that has the flow's stub may have read the clock later than this one. */
static inline uint32_t flow_idle_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    enum { AHEAD_MAX_MS = 24 * 3600 * 1000 };
    uint32_t idle = (uint32_t)ctx->now_ms - __atomic_load_n(&flow->seen_ms, __ATOMIC_RELAXED);

    return idle > UINT32_MAX - AHEAD_MAX_MS ? 0 : idle;
}

static inline struct tuple ctx_tuple(const struct worker_ctx *ctx, const struct flow *flow,
                                     enum side side)
{
    return flow_tuple(&ctx->flows, flow, side);
}
