/*
 * An engine's part in a cluster. Messages go to and from each worker over a pair of rings, so
 * neither the worker nor the control core ever waits for the other. Needs FEATURE_CLUSTER.
 */
#pragma once

#include "weir/engine/engines.h"
#include "weir/flow/wire_flow.h"

/* Each node numbers the others for itself, from 1. A set of them is a mask. */
enum { NODE_SELF = 0 };

static inline uint64_t node_bit(unsigned node)
{
    return 1ULL << node;
}

enum sync_kind {
    SYNC_FLOW,   /* its holders keep it; others only bring a copy up to date */
    SYNC_ANSWER, /* a flow that was asked for */
    SYNC_END,    /* a flow that was cut short */
    SYNC_CLIENT,
    SYNC_LOOKUP, /* who has a flow with this tuple? */
    SYNC_NO,
    SYNC_NOT_YET, /* it is still opening */
    /* These stay within a node. */
    SYNC_BATCH,    /* asks a worker for its next flows, and comes back behind them */
    SYNC_CONFLICT, /* a flow whose reply tuple another has */
    SYNC_DOUBT,    /* peers are sending what lives of the restored copies of `batch.owners` */
    SYNC_FORGET,   /* they have done so, and the rest had ended */
};

struct sync_batch {
    uint64_t owners;     /* every flow of these nodes */
    uint64_t carried;    /* and of these, the ones that packets have used here */
    uint64_t homes;      /* and other nodes' flows of a service or rule that is active on these */
    uint64_t gone, held; /* and the flows of the first whose home is one of the second */
    uint32_t flow_at, client_at;
    uint32_t serial; /* the caller's */
    /* With `prunes`, the peer has sent back all that lives of the flows opened before this time. */
    uint32_t returned_before_ms;
    bool with_clients, prunes, done;
};

struct sync_message {
    uint8_t kind;
    uint8_t from;   /* a node */
    uint8_t owner;  /* the node that opened the flow */
    bool unsynced;  /* it did so while it may have lacked some of its flows */
    bool resent;    /* in a batch, so for the reader to keep whether or not it knows that yet */
    bool unused;    /* by any packet at the sender */
    bool suspect;   /* its port may have been given away while a holder was stopped or paused */
    bool urgent;    /* a lookup for which a doubted copy will do */
    uint8_t rounds; /* of conflict */
    uint8_t worker; /* for a message to NODE_SELF */
    uint32_t at_ms;
    uint64_t to; /* nodes */
    union {
        struct wire_flow flow;
        struct wire_client client;
        struct tuple tuple;
        struct sync_batch batch;
    };
};

struct membership {
    uint64_t connected;  /* peers that can be asked */
    uint64_t changed_ms; /* when traffic last had reason to move between nodes */
    bool complete;       /* every peer is connected, and has sent its flows */
    bool admitting;      /* new flows may be opened */
    uint32_t losses;     /* of connections to peers, so far */
    uint64_t unready;    /* homes, by their index in the snapshot, whose flows it may lack */
    uint64_t heard_ms;   /* the workers have what the peers had said by then; zero without any */
};

/* The index of the node on which a flow's service or rule is active, which is its home. */
static inline uint32_t target_active(const struct target *target)
{
    return target->rule      ? target->rule->active
           : target->service ? target->service->active
                             : NO_NODE;
}

/* Which nodes keep whose flows. */
struct placement {
    uint64_t holders[CLUSTER_NODES_MAX]; /* by owner */
    uint64_t released;                   /* owners whose flows are safe without this node */
    uint8_t numbers[CLUSTER_NODES_MAX];  /* of the nodes, by their index in the snapshot */
    uint64_t config_serial;              /* of that snapshot; zero for any */
};

/* These are for the control core, while the workers run. */

void engines_set_placement(struct engines *engines, const struct placement *placement);
void engines_set_membership(struct engines *engines, const struct membership *membership);
/* The homes, by index, whose flows were opened or held back since the last call. */
uint64_t engines_take_used_homes(struct engines *engines);
/* The fewest messages that any worker has room for. */
unsigned engines_sync_room(const struct engines *engines);
bool engines_has_read_sync(const struct engines *engines);
bool engine_put_sync(struct engine *engine, const struct sync_message *message);
unsigned engine_take_sync(struct engine *engine, struct sync_message *messages, unsigned room);

/* X(member, help) */
#define REPLICATION_COUNTERS(X)                                                         \
    X(copies_made, "Flows that were taken from a peer")                                 \
    X(copies_refused, "Flows of a peer that found no room")                             \
    X(conflicts, "Open flows that lost a tuple to another")                             \
    X(changes_lost, "Changes that found the ring full, and were made good by a resend") \
    X(questions, "Times that the peers were asked for a flow")                          \
    X(questions_answered, "Questions that brought a flow")                              \
    X(questions_withheld, "Packets that were not asked about, because of the rate limit")

struct replication_counters {
#define X(member, help) uint64_t member;
    REPLICATION_COUNTERS(X)
#undef X
};

struct replication_counters engines_replication_counters(const struct engines *engines);
