/*
 * Two to five nodes in one process and in virtual time, with the real engines and the real cluster
 * layer. The links between them, the router, the hosts and the faults are made up from a seed.
 */
#pragma once

#include "weir/engine/transfer.h"

#include "cluster/state.h"
#include "rig/harness.h"
#include "rig/rng.h"
#include "rig/socket.h"

enum { MACHINES = 5, CONNECTIONS_MAX = 100, SERVERS_MAX = 4 * CONNECTIONS_MAX, NOWHERE = MACHINES };

/* How long a change may take to reach another node over a healthy link. */
enum { LAG_MS = 300 };
enum { BEGINNING_MS = 20 * MINUTE_MS };
enum { MESSAGE_SIZE = 10, BRIEF_TIMEOUT = 16 * SECOND_MS };
/* Clients have ports from here on, and servers below. */
enum { LOWEST_PORT = 5000 };

/* What the nodes' files say, or will once they have all been reloaded. */
struct settings {
    unsigned listed;           /* a bit for each node */
    unsigned backup[MACHINES]; /* or NOWHERE */
    unsigned active;           /* for DNAT and source NAT */
    unsigned has_spare;        /* a bit for the node whose share has one more address, if any */
    bool has_second_backend;
};

struct routes {
    bool announcing;
    unsigned retired[FAMILIES]; /* the shares of nodes that have left */
    unsigned active, listed;
    unsigned ranks[MACHINES]; /* as a standby of each node */
};

struct saved_flow {
    struct wire_flow flow;
    char owner[16];
    struct endpoint backend; /* unset for a rule */
    bool is_copy;
    struct copy_origin origin;
};

struct node {
    struct world *world;
    unsigned number;
    struct harness *harness; /* NULL while it is down */
    struct cluster *cluster;
    struct settings settings;
    int skew_ms;
    bool drained, was_master;
    bool is_stalled;                /* only its control core runs */
    uint64_t unplugged_until_ms[2]; /* by device */
    unsigned devices_down;          /* as weir knows */
    bool powered;                   /* while it is down: its kernel refuses connections */
    uint64_t paused_until_ms, reload_ms, start_ms, stop_ms; /* zero if not planned */
    uint64_t away_until_ms; /* after a start or a pause, it has met its peers by then */
    uint64_t retired_changes;
    struct frames waiting;
    LIST(struct flow_view) said;
    struct routes routes; /* as the router has them */
    uint64_t routes_ms;   /* when the router next learns of them */

    LIST(struct saved_flow) saved; /* the state file */
    struct cluster_memory memory;
    uint64_t saved_ms, backed_up_ms;
    uint64_t saved_until_ms[CONNECTIONS_MAX]; /* when each times out there; zero if it is absent */
};

/* The replication link from one node to another. */
struct path {
    uint64_t cut_until_ms, slow_until_ms;
    uint64_t apart_until_ms; /* any fault of it or of the way back, and the time to heal */
    uint64_t busy_until_ms;  /* its queue is too long for a resend to go on */
    unsigned delay_ms;
    bool congested; /* while it is slow, its queue is full too */
};

enum way { FULLNAT, FULLNAT6, PROXIED, DNAT, SNAT, ROUTED, FULLNAT_UDP, SNAT_UDP, MODES };

struct connection {
    enum way mode;
    struct socket client; /* its tag is the connection's index plus one */
    struct tuple reply;   /* as its server sends it, once that has had data */
    struct socket *server;
    uint64_t next_ms, routed_ms, heard_ms, ended_ms;
    uint64_t established_ms; /* when the client first heard its server, or zero */
    uint64_t lapse_ms;       /* when the copies that have outlived its carrier time out; or zero */
    unsigned pause_ms;
    unsigned carriers; /* the nodes that its packets have gone to */
    bool closing, closed_in_calm;
    bool is_stored;     /* only in the files of stopped nodes */
    const char *excuse; /* the listed loss that it has met, or NULL */
};

struct totals {
    unsigned connections, excused, crashes, survivals, counts;
};

struct world {
    struct rng rng;
    bool verbose, brief_timeouts, has_firewall;
    unsigned node_count, pool_ports;
    uint64_t now_ms;
    uint64_t calm_ms;  /* from when every fault so far has had time to heal */
    uint64_t moved_ms; /* when the router last began or ceased to use a node */
    struct settings settings;
    struct node nodes[MACHINES];
    struct path paths[MACHINES][MACHINES];
    LIST(struct channel *) channels;
    bool is_pair; /* elected by VRRP on two switches, in place of routes */
    bool preempts;
    unsigned gateways[2];    /* by device: the node whose MAC the neighbors have */
    uint64_t split_until_ms; /* of the switches, between the two */
    char steered[SIDES];     /* in place of the routes: a node's letter, or '-' for none */
    uint32_t salt;           /* of the router's hash */
    struct wire wire;
    struct connection connections[CONNECTIONS_MAX];
    unsigned connection_count;
    struct socket servers[SERVERS_MAX];
    unsigned server_count;
    LIST(uint32_t) syns; /* the numbers of those that servers have heard */
    struct totals totals;
    struct error failure; /* the first */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is the name of a variable. */
#define FOR_EACH_NODE(each, world) \
    for (struct node *each = (world)->nodes; each < (world)->nodes + (world)->node_count; each++)
#define FOR_EACH_CONNECTION(each, world)                 \
    for (struct connection *each = (world)->connections; \
         each < (world)->connections + (world)->connection_count; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline char node_letter(const struct node *node)
{
    return (char)('a' + node->number);
}

static inline bool node_runs(const struct node *node)
{
    return node->harness && node->world->now_ms >= node->paused_until_ms;
}

static inline bool is_udp(const struct connection *connection)
{
    return connection->mode >= FULLNAT_UDP;
}

static inline bool is_timing_out(const struct world *world, const struct connection *connection)
{
    return world->brief_timeouts && world->now_ms > connection->heard_ms + BRIEF_TIMEOUT * 7 / 8;
}

static inline bool is_lapsing(const struct world *world, const struct connection *connection)
{
    return connection->lapse_ms && world->now_ms + BRIEF_TIMEOUT / 8 > connection->lapse_ms;
}

/* world.c */

/* Its size and settings can be changed until it begins. */
struct world *world_create(uint64_t seed);
void world_begin(struct world *world);
void world_pass(struct world *world, uint64_t ms);
void world_free(struct world *world);
/* False if a check has failed, and then `failure` says which. */
bool world_run(uint64_t seed, struct totals *totals, struct error *failure);
uint32_t between(struct world *world, uint32_t least, uint32_t most);

/* story.c */

void say(const struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));
void complain(struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));
void say_packet(const struct world *world, const struct packet_spec *packet, char node,
                const char *verb);
/* Those that have come or gone since the last call. */
void say_flows(struct node *node);

/* nodes.c */

void node_start(struct node *node);
enum ending { ENDS_CLEANLY, IS_KILLED, LOSES_POWER };
void node_end(struct node *node, enum ending how);
void node_reload(struct node *node);
void node_step(struct node *node);
/* The node whose turn it is, for its log. */
extern const struct node *current_node;

/* channels.c */

cluster_dialler channels_dial;
/* Lets dialled connections arrive, and forgets those that are over. */
void channels_step(struct world *world);
/* Before a node's cluster ends: its peers learn nothing of that. */
void channels_lose_power(struct node *node);
/* Whether the node has heard the other's status over a connection that began after that time. */
bool channels_have_met_since(const struct node *node, const struct node *other, uint64_t since_ms);
void channels_free(struct world *world);

/* router.c */

void router_learn(struct world *world);
void router_forward(struct world *world);
/* How many nodes share the best route to what is active on this one. */
unsigned router_ways_to(const struct world *world, unsigned owner);

/* switches.c */

/* False for a frame that goes on to a host. */
bool switches_take(struct node *from, const struct frame *frame);
unsigned switches_choose(const struct world *world, unsigned device);
void switches_tell_facts(struct node *node);
void check_one_master(struct world *world);

/* hosts.c */

struct connection *hosts_open(struct world *world, enum way mode);
void hosts_step(struct world *world);
void hosts_hear(struct world *world, const struct packet_spec *packet);
void connection_act(struct world *world, struct connection *connection);
void connection_close(struct connection *connection);
bool connection_is_open(const struct connection *connection);

/* faults.c */

void faults_choose_backups(struct world *world);
/* The link from one node to another. */
void faults_cut(struct world *world, unsigned from, unsigned to, uint64_t ms);
void faults_pause(struct node *node, uint64_t ms);
void faults_inject(struct world *world);
/* Starts, stops and reloads that are due. */
void faults_step(struct world *world);

/* checks.c */

void excuse(struct world *world, struct connection *connection, const char *loss);
/* Once a second, and just before a node ends. */
void check_holders(struct world *world);
/* Before a clean stop, and after a start. */
void note_saved(struct node *node);
void note_restored(struct node *node);
/* Just after a node has ended: what no other node or file has is lost. */
void excuse_unheld(struct world *world);
/* For a node that is in sync. */
void excuse_stored(struct world *world);
/* And a question that only it could have answered. */
void excuse_unanswerable(struct world *world);
/* When nodes lose touch. */
void excuse_open_questions(struct world *world);
/* A bit for each node that has it as an open flow. */
unsigned holders_of(struct world *world, const struct connection *connection);
/* For a node that has just read its file. */
void excuse_retired(const struct node *node);
void note_way(struct world *world, const struct packet_spec *packet, unsigned node);
/* A server has been sent a connection's first data, and will answer with this tuple. False if
 * that is a repeat of its first request. */
bool check_new_user(struct world *world, struct connection *connection, const struct tuple *reply);
void check_second_syn(struct world *world, struct connection *older);
/* A server has been sent its SYN. */
void excuse_second_user(struct world *world, struct connection *connection,
                        const struct tuple *reply);
/* Its server has been sent a RST. */
void excuse_clearing(struct world *world, struct connection *connection);
/* The client has been sent data with another tag. */
void check_stranger(struct world *world, const struct connection *connection, uint8_t tag);
void check_no_leftovers(struct world *world);
