/* Replication: this node's links to its peers. It lives on the control core's event loop. */
#pragma once

#include "weir/config/digest.h"
#include "weir/io/dataplane.h"
#include "weir/net/codec.h"

struct cluster;
struct event_base;

/* Called from the event loop when cluster_is_in_sync(), a peer's state or a rank has changed. */
typedef void cluster_listener(void *context);

/*
 * Reads the key and listens. Call it after the first snapshot is published and before the workers
 * start. The configuration must have a `cluster`.
 */
struct cluster *cluster_create(struct event_base *events, struct dataplane *dataplane,
                               const struct config *config, const struct snapshot *snapshot,
                               struct error *error);
/* Once the state is restored, which can take seconds. The wait for the peers counts from here. */
void cluster_start(struct cluster *cluster);
void cluster_listen(struct cluster *cluster, cluster_listener *listener, void *context);
/* After every publication. The snapshot stays valid until the next call. */
void cluster_follow(struct cluster *cluster, const struct config *config,
                    const struct snapshot *snapshot);
void cluster_set_digest(struct cluster *cluster, struct config_digest digest);
/* Tells every node that this one announces other routes now, so that UDP flows may have moved. */
void cluster_note_move(struct cluster *cluster);

/* Nodes tell each other how much keeps them from forwarding. The most is for taking no traffic. */
enum { FAULTS_MAX = UINT8_MAX };
void cluster_set_faults(struct cluster *cluster, uint8_t faults);
uint8_t cluster_backup_faults(const struct cluster *cluster);

/*
 * For the node with this index in the configuration: how many nodes come before this one among its
 * successors. RANK_NONE unless this node should announce its routes as a standby.
 */
enum { RANK_NONE = CLUSTER_NODES_MAX };
unsigned cluster_standby_rank(const struct cluster *cluster, uint32_t index);

/* A backend or rule, by what it is called on every node. */
struct owner_name {
    const char *name; /* for a backend, its service's */
    bool is_backend, nat64, dnat;
    struct endpoint endpoint; /* of a backend */
};

/* Knows those that still have flows but that the snapshot lacks. */
struct cluster_owners {
    bool (*describe)(void *context, uint32_t id, struct owner_name *owner);
    /* Gives it an id if need be, by a commit, or else ID_NONE. `hint` is the last answer. */
    uint32_t (*find)(void *context, const struct owner_name *owner, uint32_t hint);
    void *context;
};

void cluster_set_owners(struct cluster *cluster, struct cluster_owners owners);

/* Messages between the nodes' control sides. The reader must not commit: it is within a tick. */
enum { CLUSTER_TEXT_MAX = 4 << 20 };
typedef void cluster_reader(void *context, const char *peer, const char *text);
void cluster_set_reader(struct cluster *cluster, cluster_reader *reader, void *context);
/* False if the peer cannot be sent that now. */
bool cluster_send_text(struct cluster *cluster, const char *name, const char *text);

/* Takes NULL too. */
void cluster_free(struct cluster *cluster);

/*
 * Whether this node has its own flows and those that it backs up, or has given up waiting for the
 * peers that could have sent them. Once true, it stays true. True for NULL, which is no cluster.
 */
bool cluster_is_in_sync(const struct cluster *cluster);

enum peer_state { PEER_DOWN, PEER_SYNCING /* flows are being sent, either way */, PEER_UP };

struct peer_status {
    const char *name;
    struct endpoint address;
    enum peer_state state;
    const char *problem; /* why it is down, or NULL */
    bool is_silent;      /* so it may be cut off, and not dead */
    bool is_backup;      /* of this node */
    bool is_backed_up;   /* by this node */
    bool in_sync;        /* as it says of itself */
    bool reads_text, has_digest;
    unsigned differences; /* a bit for each section of the digest that differs from this node's */
    uint32_t lag_ms;      /* from a change here until the peer had acted on it */
    uint64_t queued_bytes;
    uint64_t sent, received; /* records */
    uint64_t overflows;      /* times that it fell too far behind, and was sent everything again */
    uint64_t connections;
};

/* Connections that were turned away, as for a wrong key. */
uint64_t cluster_refusals(const struct cluster *cluster);

/* Whether some peer is up, and has this node's flows. */
bool cluster_has_backup(const struct cluster *cluster);
/* How far this node's backup is behind it. False unless that is the preferred one, and up. */
bool cluster_backup_lag(const struct cluster *cluster, uint32_t *lag_ms);
/*
 * Before the event loop runs, for a state file whose flows the backup had too if they were opened
 * before that time. Those that it does not send back have ended, unless it has lost them as well.
 */
void cluster_note_backed_up(struct cluster *cluster, uint64_t before_ms);

/* What a state file says of the nodes, in the numbers of the run that wrote it. */
struct cluster_memory {
    unsigned count;
    struct node_memory {
        char name[CODEC_TEXT_MAX + 1];
        uint8_t had_flows;  /* it had sent the writer all that the writer should hold */
        uint64_t witnesses; /* the nodes that had its flows too */
    } nodes[CLUSTER_NODES_MAX];
};

void cluster_remember(const struct cluster *cluster, struct cluster_memory *memory);
/* These are for a start that restores the file's copies. */
void cluster_recall(struct cluster *cluster, const struct cluster_memory *memory);
/* For each copy. Turns its owner's number into today's; false if there is none. */
bool cluster_recall_owner(struct cluster *cluster, const struct cluster_memory *memory,
                          uint8_t *owner);

/* Every node but this one. */
size_t cluster_peer_count(const struct cluster *cluster);
struct peer_status cluster_peer(const struct cluster *cluster, size_t index);
