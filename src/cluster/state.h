/* Everything that the cluster layer keeps. Private to it. */
#pragma once

#include <event2/buffer.h>

#include "weir/cluster/cluster.h"
#include "weir/io/sockets.h"

#include "channel.h"
#include "format.h"
#include "keys.h"

enum {
    CALLERS_MAX = CLUSTER_NODES_MAX,
    /* A resend waits while more than the first is queued. Beyond the second, nothing is queued. */
    BACKLOG_LOW = 1 << 18,
    BACKLOG_MAX = 8 << 20,
};

/* One of a peer's numbers, and this node's for the same thing. */
struct meaning {
    uint64_t serial; /* the config_serial under which `ours` was found */
    uint32_t ours;
    enum name_kind kind;
    struct endpoint endpoint;
    char text[];
};

/* A walk through every worker's flows. */
struct resend {
    bool due, running;
    bool awaited; /* the worker has the page */
    unsigned worker;
    struct page page;
};

/* What lasts for one connection, from its hello on. */
struct session {
    struct resend resend;
    bool has_own;   /* from its hello */
    bool in_sync;   /* from its last ping */
    uint8_t faults; /* likewise */
    bool caught_up; /* it has sent everything */
    uint64_t ping_ms;
    uint32_t lag_ms;
    uint32_t confirmed_ms; /* it has read everything up to this time */
    uint64_t named[NUMBERS_MAX / 64];
    LIST(struct meaning *) meanings; /* by number, as far as it has named any */
};

struct member {
    char *name;
    unsigned node, backup;
    struct endpoint address;
    struct channel *channel; /* without a session, while it is being dialled */
    struct session *session;
    bool greeted;
    bool ever_caught_up;
    uint64_t heard_ms, dial_ms;
    struct error problem;
    enum peer_state told; /* to the listener */
    uint64_t sent, received, overflows, connections;
};

/* A connection that has yet to say who it is. */
struct caller {
    struct channel *channel;
    struct addr addr;
    struct member *peer; /* whose address it has, or NULL */
    uint64_t since_ms;
};

struct cluster {
    struct dataplane *dataplane;
    struct engines *engines;
    const struct snapshot *snapshot;
    uint64_t config_serial; /* the snapshot's */
    struct keys keys;
    struct member members[CLUSTER_NODES_MAX]; /* this node is the first */
    unsigned member_count;
    struct caller callers[CALLERS_MAX];
    int listener, timer;
    struct acceptor *acceptor;
    struct event *tick;
    uint64_t now_ms, started_ms, moved_ms, complained_ms;
    uint64_t linked_ms;        /* since then, peers could have connected */
    uint64_t backed_up_ms;     /* the backup had the restored flows from before then; or zero */
    uint32_t oldest_ms;        /* the time of the earliest change that this tick has sent */
    struct evbuffer *detained; /* notes from one worker to another, until its ring has room */
    uint32_t page_serial;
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

/* meeting.c: from a socket to a session, and back. */

acceptor_handler handshake_accept;
void handshake_attend(struct cluster *cluster);
void handshake_end_all(struct cluster *cluster);
/* NUMBER_UNKNOWN if the cluster has no such node. */
uint32_t node_named(const struct cluster *cluster, const char *name);

/* names.c: each node has numbers of its own. */

/* Sends what the peer needs to make sense of the note's numbers. */
void names_introduce(const struct cluster *cluster, struct member *peer, const struct note *note);
void names_learn(struct session *session, const struct name *name);
/* Turns the peer's numbers into this node's. False if the note is of no use here. */
bool names_translate(const struct cluster *cluster, struct session *session, struct note *note);
void names_forget(struct session *session);

/* send.c and receive.c */

void send_signal(struct member *peer, enum frame_kind kind);
void send_ping(struct member *peer, enum frame_kind kind, struct ping ping);
/* Everything that the workers have to say, and the next step of each resend. */
void send_all(struct cluster *cluster);
void receive_all(struct cluster *cluster, struct member *peer);
