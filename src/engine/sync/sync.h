/* What a worker keeps for a cluster, and what it tells the other nodes of its flows. */
#pragma once

#include "weir/engine/replication.h"

#include "engine/core/context.h"

enum { PEER_LOOKUPS_MAX = 8192 };
/* Ages are relative, so times that come from another node are out by the lag. */
enum { TIME_SLACK_MS = 1000 };

/* One for each record. All zero is a flow of this node's that no other has heard of. */
struct share {
    uint32_t known_ms; /* the last activity that the other holders know of */
    uint8_t owner;
    uint8_t guest; /* the last node beside the owner and its backup to carry it, or NODE_SELF */
    uint8_t phase; /* as the other holders know it */
    uint8_t shared : 1, unaware : 1;
    uint8_t carried : 1; /* a packet has used it here */
    uint8_t stale : 2;   /* a bit a side: its numbers are hearsay, and may have moved on */
    uint8_t rounds : 2;
    uint8_t owes : 1; /* the others may lack its numbers, though `known_ms` does not show it */
};

struct peer_lookup {
    struct tuple tuple;
    uint64_t awaited; /* nodes; none once it is over */
    uint32_t asked_ms;
    uint16_t held, packets;
    bool unsure;
};

/* In the order of their asking, so the first is the next to be given up. */
struct peer_lookups {
    struct tuple_index index;
    struct bucket bucket;
    uint32_t first, next, packets;
    struct peer_lookup entries[PEER_LOOKUPS_MAX];
};

struct session_sync {
    struct membership membership; /* the control core writes it */
    uint8_t backups[CLUSTER_NODES_MAX];
    struct rte_ring *in, *out;
    struct note next; /* taken from the ring, but not yet acted on */
    bool has_next;
    uint64_t connected; /* as this worker last saw it */
    uint64_t lost;      /* peers whose flows the review has yet to doubt */
    struct replication_counters counters;
    struct peer_lookups peer_lookups;
    struct share shares[];
};

#define MEMBERSHIP(engine, member) \
    __atomic_load_n(&(engine)->session_sync->membership.member, __ATOMIC_RELAXED)

static inline struct share *share_of(const struct engine *engine, const struct flow *flow)
{
    return &engine->session_sync->shares[flow_number(&engine->flows, flow)];
}

static inline bool flow_is_shared(const struct engine *engine, const struct flow *flow)
{
    return engine->session_sync && share_of(engine, flow)->shared;
}

static inline bool flow_is_copy(const struct engine *engine, const struct flow *flow)
{
    return engine->session_sync && share_of(engine, flow)->owner != NODE_SELF;
}

/* sync_rings.c */

size_t sync_bytes(uint32_t records, unsigned needs);
bool sync_provide(struct engine *engine, unsigned needs, int socket, struct random *random);
void sync_free(struct session_sync *session_sync);
/* False if the ring is full. */
bool sync_post(struct engine *engine, struct note *note);
unsigned sync_room(const struct engine *engine);

/* sync.c */

/* The nodes that keep every flow of an owner. */
static inline uint64_t sync_keepers(const struct engine *engine, unsigned owner)
{
    return node_bit(owner) | node_bit(engine->session_sync->backups[owner]);
}

static inline bool sync_has_news(const struct engine *engine, const struct flow *flow)
{
    const struct share *share = share_of(engine, flow);

    return share->owes || flow->seen_ms != share->known_ms;
}

static inline uint64_t sync_holders(const struct engine *engine, const struct flow *flow)
{
    const struct share *share = share_of(engine, flow);

    return (sync_keepers(engine, share->owner) | node_bit(share->guest)) & ~node_bit(NODE_SELF);
}

/* The flow may have run elsewhere, so the next segment from each side is believed. */
void sync_doubt(struct engine *engine, struct flow *flow);
/* Likewise, and it is taken to have been used as late as a holder could have left that untold. */
void sync_lose_holder(struct engine *engine, struct flow *flow);
/* Has the flows of a peer that has gone doubted, since nobody can ask it how far it took them. */
void sync_watch_peers(struct engine *engine);
/* Whether its translation is final, and of use to another node. */
bool flow_is_frozen(const struct flow *flow);
/* What of a flow, beside its numbers and its last activity, can change once it is frozen. */
uint8_t flow_phase(const struct flow *flow);
struct note sync_describe(const struct engine *engine, const struct flow *flow,
                          enum note_kind kind);
void sync_begin(struct engine *engine, struct flow *flow);
/* Tells the other holders. */
void sync_tell(struct engine *engine, struct flow *flow, enum note_kind kind);

/* Before a packet takes the slow path through a flow. False if the packet has been taken. */
bool sync_relearn(struct engine *engine, struct flow *flow, enum side side, struct packet *packet);
/* And after. */
void sync_notice(struct engine *engine, struct flow *flow);

/* For a shared flow's timer. Tells of its traffic if that is due, and says whether it lives on. */
bool sync_renew(struct engine *engine, struct flow *flow);
uint32_t sync_wait_ms(const struct engine *engine, const struct flow *flow);
/* Whether this node can know that the flow has been idle on all of them. */
bool sync_judges_idleness(const struct engine *engine, const struct flow *flow);
/* Whether this node's view of the flow's backend or rule is the one that counts. */
bool sync_judges_fate(const struct engine *engine, const struct flow *flow);

/* sync_receive.c */

/* Acts on a bounded number of notes. True if there were any. */
bool replicas_work(struct engine *engine);
/* For a peer's flow that could not be opened, before it ends. */
void replica_refused(struct engine *engine, const struct flow *flow, enum drop reason);

/* sync_merge.c */

bool replica_is_same(const struct engine *engine, const struct flow *flow,
                     const struct portable_flow *in);
/* True if the other node has seen either side go further. */
bool replica_merge(struct engine *engine, struct flow *flow, const struct portable_flow *in);

/* sync_dump.c */

void replicas_answer(struct engine *engine, struct note *question);
/* False if the ring has no room for a page yet. */
bool replicas_page(struct engine *engine, struct note *request);

/* peer_lookup.c */

/* True if the packet, which has no flow, is taken until the peers have said whether they have. */
bool peer_lookup_takes(struct engine *engine, struct packet *packet, const struct service *service);
/* Likewise, for a segment that does not fit this node's numbers for its flow. */
bool peer_lookup_takes_misfit(struct engine *engine, struct packet *packet,
                              const struct flow *flow);
/* A flow or a stub now has the tuple. */
void peer_lookup_satisfy(struct engine *engine, const struct tuple *tuple);
/* A node has nothing to add. */
void peer_lookup_hear_nothing(struct engine *engine, const struct tuple *tuple,
                              const struct note *note);
void peer_lookups_expire(struct engine *engine);
