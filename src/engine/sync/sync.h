/* What a worker keeps for a cluster, and what it tells the other nodes of its flows. */
#pragma once

#include "weir/flow/hash_index.h"
#include "weir/policy/classify.h"

#include "engine/core/copies.h"
#include "engine/core/token_bucket.h"

enum { PEER_LOOKUPS_MAX = 8192 };
/* Ages are relative, so times that come from another node are out by the lag. */
enum { TIME_SLACK_MS = 1000 };

struct peer_lookup {
    struct tuple tuple;
    uint64_t awaited; /* nodes; none once it is over */
    uint32_t asked_ms;
    uint16_t held, packets;
    bool unsure;
};

/* In the order of their asking, so the first is the next to be given up. */
struct peer_lookups {
    struct hash_index index;
    struct bucket bucket;
    uint32_t first, next, packets;
    struct peer_lookup entries[PEER_LOOKUPS_MAX];
};

struct held_back {
    uint64_t since_ms;
    uint64_t closed; /* the homes that they wait for */
    uint16_t queue;
};

struct session_sync {
    struct placement placement; /* the control core writes it */
    struct rte_ring *in, *out;
    struct sync_message next; /* taken from the ring, but not yet acted on */
    bool has_next;
    uint64_t released, changed_ms; /* these three as this worker last saw them */
    uint32_t losses;
    bool has_lost;             /* a peer, and the review has yet to mark the flows stale */
    bool has_doubt;            /* likewise, for a move to or from a peer that cannot be asked */
    uint64_t doubted_ms;       /* the last such move that it has acted on */
    uint64_t used_homes;       /* the control core takes them */
    struct sync_batch doubted; /* see SYNC_DOUBT; and how far those have made room */
    uint64_t began_ms;         /* this worker's first turn */
    struct held_back held_back;
    struct replication_counters counters;
    struct peer_lookups peer_lookups;
};

/* sync_rings.c */

size_t sync_bytes(uint32_t records, unsigned features);
bool sync_allocate(struct worker_ctx *ctx, unsigned features, int socket, struct random *random);
void sync_free(struct worker_ctx *ctx);
/* False if the ring is full. */
bool sync_enqueue(struct worker_ctx *ctx, struct sync_message *message);
unsigned sync_room(const struct worker_ctx *ctx);

/* sync.c */

#define PLACEMENT(ctx, member) \
    __atomic_load_n(&(ctx)->session_sync->placement.member, __ATOMIC_RELAXED)

/* Workers get a snapshot a moment before its nodes' numbers, and meanwhile know no flow's home. */
static inline bool placement_lags(const struct worker_ctx *ctx)
{
    uint64_t serial =
        __atomic_load_n(&ctx->session_sync->placement.config_serial, __ATOMIC_ACQUIRE);

    return serial && serial != ctx->snapshot->config_serial;
}

/*
 * The node on which the flow's service or rule is active, or whose share has the address that its
 * replies go to, or else its owner. That node gives out the same ports, so it must know the flow.
 */
static inline unsigned sync_home(const struct worker_ctx *ctx, uint32_t id,
                                 const struct tuple *reply, unsigned owner)
{
    uint32_t index = target_active(ctx_target(ctx, id));

    if (index == NO_NODE)
        index = snapshot_pool_node(ctx->snapshot, &reply->dst);
    return index == NO_NODE ? owner : PLACEMENT(ctx, numbers[index]);
}

static inline unsigned flow_home(const struct worker_ctx *ctx, const struct flow *flow)
{
    return sync_home(ctx, flow->id, (struct tuple[]){ctx_tuple(ctx, flow, REPLY)},
                     sync_state_of(ctx, flow)->owner);
}

/* The nodes that keep every flow with that owner and home. */
static inline uint64_t sync_replicas(const struct worker_ctx *ctx, unsigned owner, unsigned home)
{
    return node_bit(owner) | PLACEMENT(ctx, holders[owner]) | PLACEMENT(ctx, holders[home]);
}

static inline bool sync_has_news(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);

    return sync->dirty || flow->seen_ms != sync->known_ms;
}

/* A restored copy that has ended, unless a peer is about to send it anew. */
static inline bool sync_doubts(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);

    return sync->phase == PHASE_UNHEARD &&
           ctx->session_sync->doubted.owners & node_bit(sync->owner);
}

/* TCP's numbers tell a port's users apart. Other flows have only the port. */
static inline bool flow_is_suspect(const struct worker_ctx *ctx, const struct flow *flow)
{
    return sync_state_of(ctx, flow)->suspect && flow->protocol != IPPROTO_TCP;
}

/* The flow may have run elsewhere, so the next segment from each side is believed. */
void sync_mark_stale(struct worker_ctx *ctx, struct flow *flow);
/* If its mapping has it as idle, that is judged again. */
void sync_revive(struct worker_ctx *ctx, struct flow *flow);
/* Starts a review when a peer has been lost, traffic has moved, or copies are no longer needed. */
void sync_watch_peers(struct worker_ctx *ctx);
/* For a new master: any flow may have run on the other node, and is this one's to judge now. */
void sync_take_over(struct worker_ctx *ctx);
/* That review's step for a synced flow. False if it has ended the flow. */
bool sync_review(struct worker_ctx *ctx, struct flow *flow);
/* Whether its translation is final, and of use to another node. */
bool flow_is_syncable(const struct flow *flow);
/* What of a flow, beside its numbers and its last activity, can change once it is syncable. */
uint8_t flow_phase(const struct flow *flow);
struct sync_message sync_describe(const struct worker_ctx *ctx, const struct flow *flow,
                                  enum sync_kind kind);
void sync_begin(struct worker_ctx *ctx, struct flow *flow);
/* The other nodes that may have it. The control core knows which of them are connected. */
uint64_t sync_audience(const struct worker_ctx *ctx, const struct flow *flow, enum sync_kind kind);
/* Tells them. */
void sync_tell(struct worker_ctx *ctx, struct flow *flow, enum sync_kind kind);
/* Of traffic that has gone untold for half a timeout, if any. A new holder counts on that. */
bool sync_tell_overdue(struct worker_ctx *ctx, struct flow *flow);

/* Before a packet takes the slow path through a flow. False if the packet has been taken. */
bool sync_relearn(struct worker_ctx *ctx, struct flow *flow, enum side side, struct packet *packet);
/* And after. */
void sync_after_packet(struct worker_ctx *ctx, struct flow *flow);

/* For a synced flow's timer. Tells of its traffic if that is due, and says whether it lives on. */
bool sync_renew(struct worker_ctx *ctx, struct flow *flow);

/* sync_receive.c */

bool sync_has_message(struct worker_ctx *ctx);
/* Acts on that message. False if no more should follow in this turn. */
bool sync_act_on_message(struct worker_ctx *ctx);
/* Whenever the steps that open a flow have returned, and before that is acted on. */
void sync_after_steps(struct worker_ctx *ctx, struct flow *flow, enum drop verdict);

/* sync_merge.c */

static inline bool wire_has_shaken_hands(const struct wire_flow *flow)
{
    return flow->sides[ORIGINAL].seen & flow->sides[REPLY].seen & SEEN_SYN_ACKED;
}

bool replica_is_same(const struct worker_ctx *ctx, const struct flow *flow,
                     const struct wire_flow *in);
/* True if the other node has seen either side go further. */
bool replica_merge(struct worker_ctx *ctx, struct flow *flow, const struct sync_message *message);

/* sync_dump.c */

void replicas_answer(struct worker_ctx *ctx, struct sync_message *lookup);
/* False if the ring has no room for a batch yet. */
bool replicas_batch(struct worker_ctx *ctx, struct sync_message *request);
/* False until it has been through all flows. */
bool replicas_forget(struct worker_ctx *ctx, struct sync_batch *batch);

/* hold_back.c */

void sync_note_use(struct worker_ctx *ctx, uint64_t homes);
/* For a first packet that sync_admits() refuses. True if it is taken, to be tried again. */
bool hold_back_takes(struct worker_ctx *ctx, struct packet *packet, uint64_t homes);
/* True if the packet is held or dropped. Otherwise its flow is suspect no more. */
bool hold_back_takes_suspect(struct worker_ctx *ctx, struct flow *flow, struct packet *packet);
/* Before a turn's packets. True if the flows have become suspect, and must leave the fast path. */
bool hold_back_notes_absence(struct worker_ctx *ctx);
/* In every turn. */
void hold_back_work(struct worker_ctx *ctx);

/* peer_lookup.c */

/* True if the packet, which has no flow, is taken until the peers have said whether they have. */
bool peer_lookup_takes(struct worker_ctx *ctx, struct packet *packet,
                       const struct verdict *verdict);
/* Likewise, for a segment that does not fit this node's numbers for its flow. */
bool peer_lookup_takes_misfit(struct worker_ctx *ctx, struct packet *packet,
                              const struct flow *flow);
/* A flow or a stub now has the tuple. */
void peer_lookup_satisfy(struct worker_ctx *ctx, const struct tuple *tuple);
/* A node has nothing to add. */
void peer_lookup_hear_nothing(struct worker_ctx *ctx, const struct tuple *tuple,
                              const struct sync_message *message);
void peer_lookups_expire(struct worker_ctx *ctx);
