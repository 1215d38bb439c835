/* Everything that the cluster layer keeps. Private to it. */
#pragma once

#include <event2/buffer.h>

#include "weir/cluster/cluster.h"
#include "weir/io/sockets.h"

#include "channel.h"
#include "format.h"
#include "keys.h"

enum {
    PENDING_MAX = CLUSTER_NODES_MAX,
    /* A resend waits while more than the first is queued. Beyond the second, nothing is queued. */
    BACKLOG_LOW = 1 << 18,
    BACKLOG_MAX = 8 << 20,
    PEER_IDS_A_PAGE = 256,
};

/* One of a peer's numbers, and this node's for the same thing. */
struct peer_id {
    uint64_t serial; /* the config_serial under which `ours` was found */
    uint32_t ours;
    uint32_t removed; /* else the id that it last had here as a removed owner, or ID_NONE */
    enum name_kind kind;
    struct endpoint endpoint;
    char text[];
};

/* A walk through every worker's flows. */
struct resend {
    bool due, running;
    bool whole;       /* the peer may have missed anything, so what is due is all that it holds */
    uint64_t owed;    /* else the flows of these nodes are */
    uint64_t gone;    /* and of these, which have been lost, the flows whose home it holds */
    uint64_t sending; /* the nodes whose flows it will have once the running one ends */
    struct sync_batch first; /* of each worker */
    bool awaited;            /* the worker has the batch */
    uint64_t asked_ms;       /* since then */
    unsigned worker;
    struct sync_batch batch;
};

/* What lasts for one connection, from its hello on. */
struct peer_session {
    struct resend resend;
    uint64_t holds;        /* the nodes whose flows it has been a holder of so far */
    uint64_t sent, missed; /* see struct status */
    uint64_t doubted; /* homes of which it may have a lost peer's flows, and has yet to send them */
    uint64_t resent_ms;  /* when the last resend ended */
    bool has_own, heals; /* from its hello */
    bool is_witness;     /* likewise: it knows what has ended while this node was stopped */
    bool has_restored;   /* likewise */
    bool has_status;
    uint32_t clock_gap_ms; /* from its stamps to this node's clock, over an idle link */
    struct status status;  /* in this node's numbers */
    LIST(char) text;       /* of a message that has come in part */
    bool in_sync;          /* from its last ping */
    uint8_t faults;        /* likewise */
    bool caught_up;        /* it has sent everything */
    uint64_t ping_ms;
    uint32_t lag_ms;
    uint64_t confirmed_ms; /* it has read everything up to this time */
    uint64_t named[NUMBERS_MAX / 64];
    struct peer_id **peer_ids[NUMBERS_MAX / PEER_IDS_A_PAGE]; /* by number, in pages */
};

struct cluster_node {
    char *name;
    unsigned node;
    /* One that the file does not list, or no longer, is known only as the owner of flows. */
    bool listed;
    unsigned preferred; /* as its backup; itself if there is none */
    struct endpoint address;
    struct channel *channel; /* without a session, while it is being dialled */
    struct peer_session *session;
    bool greeted;
    bool ever_caught_up;
    bool is_remembered; /* this node had its flows when it stopped, and has restored them */
    uint64_t witnesses; /* the peers that had them too */
    uint64_t vouches;   /* the owners whose restored copies its first resend replaces */
    bool is_silent;     /* it was given up for that, and its machine has not answered since */
    uint64_t heard_ms, dial_ms, lost_ms;
    uint64_t answered_ms; /* when the last ping that it has answered was sent */
    uint64_t had_ms;      /* likewise, while it was owed nothing */
    uint64_t used_ms;     /* when this node last opened a flow with that home, or would have */
    struct error problem;
    enum peer_state told; /* to the listener */
    uint64_t sent, received, overflows, connections;
};

/* A connection that has yet to say who it is. */
struct pending_connection {
    struct channel *channel;
    struct addr addr;
    struct cluster_node *peer; /* whose address it has, or NULL */
    uint64_t since_ms;
};

/* The sockets and the timer, which only links.c touches. */
struct links {
    struct dataplane *dataplane;
    struct keys keys;
    int listener, timer;
    struct acceptor *acceptor;
    struct event *tick;
};

typedef struct channel *cluster_dialler(struct cluster *cluster, const struct cluster_node *peer);

struct cluster {
    struct links links;
    cluster_dialler *dial;
    struct engines *engines;
    const struct snapshot *snapshot;
    uint64_t config_serial;                         /* the snapshot's */
    struct cluster_node members[CLUSTER_NODES_MAX]; /* this node is the first */
    unsigned member_count, listed_count;
    struct placement placement;         /* as the workers have it */
    uint8_t numbers[CLUSTER_NODES_MAX]; /* of the listed members, by name */
    struct status status;               /* this node's */
    uint64_t stands_by;                 /* the nodes whose routes it announces too */
    uint64_t kept;         /* those whose flows it has held, and has not been released from */
    uint64_t holds;        /* those whose flows it holds */
    uint64_t demanded;     /* homes that it holds only because it is sent their traffic */
    uint64_t predecessors; /* had addresses of its share before a reload, and may still use them */
    uint64_t ready;        /* homes whose flows it may open */
    uint64_t gone;         /* peers that were lost since the placement was last worked out */
    uint64_t connected;    /* at that time */
    uint64_t unsettled_ms; /* when holders last changed or were in doubt, or a resend came */
    uint32_t losses;
    struct pending_connection pending[PENDING_MAX];
    uint64_t now_ms, started_ms, moved_ms, warned_ms;
    uint64_t heard_ms;              /* see struct membership */
    uint64_t looked_ms, resumed_ms; /* the last tick, and the first after a long pause */
    uint64_t linked_ms;             /* since then, peers could have connected */
    uint64_t backed_up_ms;     /* the backup had the restored flows from before then; or zero */
    uint64_t recalled;         /* the owners of restored copies that no witness has judged */
    uint64_t doubted;          /* of those, the ones that a witness is sending anew */
    uint32_t oldest_ms;        /* the time of the earliest change that this tick has sent */
    struct evbuffer *detained; /* messages from one worker to another, until its ring has room */
    uint32_t batch_serial;
    uint64_t changes_lost, refused;
    bool in_sync, admitting;
    bool awaits_share; /* it has yet to be sent the flows on those addresses */
    bool has_news;     /* for the listener */
    uint8_t faults;
    struct cluster_owners owners;
    cluster_reader *on_text;
    void *text_context;
    cluster_listener *on_change;
    void *context;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is the name of a variable. */
#define FOR_EACH_PEER(peer, cluster)                                       \
    for (__typeof__(&(cluster)->members[0]) peer = (cluster)->members + 1; \
         peer < (cluster)->members + (cluster)->member_count; peer++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum { NUMBER_UNKNOWN = UINT32_MAX };
enum { PING_INTERVAL_MS = 100, QUIET_MS = 500, SILENCE_MS = 3000 };

/* links.c */

acceptor_handler links_accept;

/* cluster.c: all but sockets and clocks, so that a simulation can run it too. */

struct cluster *cluster_begin(struct engines *engines, const struct config *config,
                              const struct snapshot *snapshot, cluster_dialler *dial,
                              uint64_t now_ms);
void cluster_tick(struct cluster *cluster, uint64_t now_ms);
void cluster_end(struct cluster *cluster);

static inline enum peer_state peer_state_of(const struct cluster_node *peer)
{
    const struct peer_session *session = peer->session;

    if (!session)
        return PEER_DOWN;
    return session->caught_up && !session->resend.due && !session->resend.running ? PEER_UP
                                                                                  : PEER_SYNCING;
}

/* Whether it has read all that it was owed. */
static inline bool has_confirmed(const struct peer_session *session)
{
    return !session->resend.due && !session->resend.running &&
           session->confirmed_ms > session->resent_ms;
}

/* A starting node waits to know the cluster, unless it may have a lost peer's last copies. */
static inline bool passes_flows_on(const struct cluster *cluster)
{
    return cluster->in_sync || cluster->losses;
}

/* admission.c */

/* At a peer's hello. */
void admission_meet(const struct cluster *cluster, const struct cluster_node *peer);
void admission_update(struct cluster *cluster);
/* The homes that a peer may lack flows of, if it has what this node had opened by that time. */
uint64_t admission_used_since(const struct cluster *cluster, uint64_t since_ms);
/* For struct membership. */
uint64_t admission_unready(const struct cluster *cluster);

/* homes.c */

/* Before the cluster has the next snapshot. Returns the nodes to which something has moved. */
uint64_t homes_follow(struct cluster *cluster, const struct config *config,
                      const struct snapshot *next);
/* The nodes, and the homes under which the peer may keep what is active on them. */
uint64_t homes_at_peer(const struct cluster *cluster, const struct peer_session *session,
                       uint64_t nodes);
/* Those whose flows the peer takes this node to hold, and the homes that they may have here. */
uint64_t homes_entrusted(const struct cluster *cluster, const struct peer_session *session);

/* members.c: a node keeps its number for as long as weir runs, since flows hold it. */

/* NUMBER_UNKNOWN if there is no such node. */
uint32_t member_named(const struct cluster *cluster, const char *name);
/* Adds an unlisted node if need be. NUMBER_UNKNOWN if there is no room. */
uint32_t member_enrol(struct cluster *cluster, const char *name);
void members_follow(struct cluster *cluster, const struct config *config);
void member_hang_up(struct cluster *cluster, struct cluster_node *peer);

/* memory.c */

/* At a peer's hello. */
void memory_meet(struct cluster *cluster, struct cluster_node *peer);
void memory_update(struct cluster *cluster);
/* Then it may have died, and the restored copies be the last. */
bool memory_has_quiet_witness(const struct cluster *cluster);

/* placement.c */

/* Works out who holds whose flows now, and what each peer is owed for that. */
void placement_update(struct cluster *cluster);
/* Has a peer sent all that it holds. */
static inline void resend_everything(struct peer_session *session)
{
    session->resend.due = session->resend.whole = true;
    session->resend.owed = session->holds;
}
/* A peer cannot count on having these nodes' flows until a resend that has yet to begin. */
static inline void doubt_flows_of(struct peer_session *session, uint64_t nodes)
{
    session->sent &= ~nodes;
    session->resend.sending &= ~nodes;
}

/* handshake.c: from a socket to a session, and back. */

void handshake_accept(struct cluster *cluster, struct channel *channel, const struct addr *from);
void handshake_attend(struct cluster *cluster);
void handshake_end_all(struct cluster *cluster);

/* peer_ids.c: each node has numbers of its own. */

/* Sends what the peer needs to make sense of the message's numbers. */
void peer_ids_send(const struct cluster *cluster, struct cluster_node *peer,
                   const struct sync_message *message);
void peer_ids_send_nodes(const struct cluster *cluster, struct cluster_node *peer, uint64_t nodes);
void peer_ids_learn(struct peer_session *session, const struct name *name);
/* Turns the peer's numbers into this node's. False if the message is of no use here. */
bool peer_ids_translate(struct cluster *cluster, struct cluster_node *peer,
                        struct sync_message *message);
/* Adds a node that this one does not know. NUMBER_UNKNOWN if it cannot. */
uint32_t peer_ids_enrol(struct cluster *cluster, struct peer_session *session, uint8_t node);
/* Leaves out those that this node does not know. */
uint64_t peer_ids_nodes(const struct cluster *cluster, struct peer_session *session,
                        uint64_t nodes);
void peer_ids_forget(struct peer_session *session);

/* send.c and receive.c */

void cluster_send_signal(struct cluster_node *peer, enum frame_kind kind);
void cluster_send_ping(struct cluster_node *peer, enum frame_kind kind, struct ping ping);
/* Everything that the workers have to say, and the next step of each resend. */
void cluster_send(struct cluster *cluster);
void cluster_receive(struct cluster *cluster, struct cluster_node *peer);
