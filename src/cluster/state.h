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
};

/* One of a peer's numbers, and this node's for the same thing. */
struct peer_id {
    uint64_t serial; /* the config_serial under which `ours` was found */
    uint32_t ours;
    enum name_kind kind;
    struct endpoint endpoint;
    char text[];
};

/* A walk through every worker's flows. */
struct resend {
    bool due, running;
    bool awaited; /* the worker has the batch */
    unsigned worker;
    struct sync_batch batch;
};

/* What lasts for one connection, from its hello on. */
struct peer_session {
    struct resend resend;
    bool has_own;   /* from its hello */
    bool in_sync;   /* from its last ping */
    uint8_t faults; /* likewise */
    bool caught_up; /* it has sent everything */
    uint64_t ping_ms;
    uint32_t lag_ms;
    uint32_t confirmed_ms; /* it has read everything up to this time */
    uint64_t named[NUMBERS_MAX / 64];
    LIST(struct peer_id *) peer_ids; /* by number, as far as it has named any */
};

struct cluster_node {
    char *name;
    unsigned node, backup;
    struct endpoint address;
    struct channel *channel; /* without a session, while it is being dialled */
    struct peer_session *session;
    bool greeted;
    bool ever_caught_up;
    uint64_t heard_ms, dial_ms;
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

struct cluster {
    struct dataplane *dataplane;
    struct engines *engines;
    const struct snapshot *snapshot;
    uint64_t config_serial; /* the snapshot's */
    struct keys keys;
    struct cluster_node members[CLUSTER_NODES_MAX]; /* this node is the first */
    unsigned member_count;
    struct pending_connection pending[PENDING_MAX];
    int listener, timer;
    struct acceptor *acceptor;
    struct event *tick;
    uint64_t now_ms, started_ms, moved_ms, warned_ms;
    uint64_t linked_ms;        /* since then, peers could have connected */
    uint64_t backed_up_ms;     /* the backup had the restored flows from before then; or zero */
    uint32_t oldest_ms;        /* the time of the earliest change that this tick has sent */
    struct evbuffer *detained; /* messages from one worker to another, until its ring has room */
    uint32_t batch_serial;
    uint64_t changes_lost, refused;
    bool in_sync;
    uint8_t faults;
    cluster_listener *on_change;
    void *context;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is the name of a variable. */
#define FOR_EACH_PEER(peer, cluster)                                       \
    for (__typeof__(&(cluster)->members[0]) peer = (cluster)->members + 1; \
         peer < (cluster)->members + (cluster)->member_count; peer++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum { NUMBER_UNKNOWN = UINT32_MAX };

/* handshake.c: from a socket to a session, and back. */

acceptor_handler handshake_accept;
void handshake_attend(struct cluster *cluster);
void handshake_end_all(struct cluster *cluster);
/* NUMBER_UNKNOWN if the cluster has no such node. */
uint32_t cluster_node_named(const struct cluster *cluster, const char *name);

/* peer_ids.c: each node has numbers of its own. */

/* Sends what the peer needs to make sense of the message's numbers. */
void peer_ids_send(const struct cluster *cluster, struct cluster_node *peer,
                   const struct sync_message *message);
void peer_ids_learn(struct peer_session *session, const struct name *name);
/* Turns the peer's numbers into this node's. False if the message is of no use here. */
bool peer_ids_translate(const struct cluster *cluster, struct peer_session *session,
                        struct sync_message *message);
void peer_ids_forget(struct peer_session *session);

/* send.c and receive.c */

void cluster_send_signal(struct cluster_node *peer, enum frame_kind kind);
void cluster_send_ping(struct cluster_node *peer, enum frame_kind kind, struct ping ping);
/* Everything that the workers have to say, and the next step of each resend. */
void cluster_send(struct cluster *cluster);
void cluster_receive(struct cluster *cluster, struct cluster_node *peer);
