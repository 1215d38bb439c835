/* Two nodes have one connection. The one whose name sorts first dials, and says hello first. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "state.h"

enum { REDIAL_MS = 200, WARNING_INTERVAL_MS = 60000 };

static void note_problem(struct cluster_node *peer, const char *problem)
{
    if (strcmp(peer->problem.text, problem) != 0)
        log_warning("peer %s is down: %s", peer->name, problem);
    fail(&peer->problem, "%s", problem);
}

static void greet(const struct cluster *cluster, struct cluster_node *peer)
{
    struct hello hello = {PROTOCOL_VERSION,
                          PROTOCOL_OLDEST,
                          .has_own = peer->ever_caught_up,
                          .heals = true,
                          .remembers = cluster->in_sync && peer->is_remembered,
                          .has_restored = peer->is_remembered};

    snprintf(hello.node, sizeof(hello.node), "%s", cluster->members[NODE_SELF].name);
    hello_code(channel_begin(peer->channel, FRAME_HELLO), &hello);
    channel_end(peer->channel);
    channel_flush(peer->channel);
    peer->greeted = true;
}

/* The peer that has said hello. NULL if none has yet, or if the channel has failed. */
static struct cluster_node *hear_hello(struct cluster *cluster, struct channel *channel,
                                       struct hello *hello)
{
    struct codec body;
    uint8_t kind;

    if (!channel_next(channel, &kind, &body))
        return NULL;
    hello_code(&body, hello);

    uint32_t node = member_named(cluster, hello->node);

    make_printable(hello->node);
    if (kind != FRAME_HELLO || body.failed)
        channel_fail(channel, "it did not say hello");
    else if (hello->oldest > PROTOCOL_VERSION || hello->version < PROTOCOL_OLDEST)
        channel_fail(channel, "it speaks versions %u to %u, and this node %u to %u", hello->oldest,
                     hello->version, PROTOCOL_OLDEST, PROTOCOL_VERSION);
    else if (node == NUMBER_UNKNOWN || node == NODE_SELF || !cluster->members[node].listed)
        channel_fail(channel, "it calls itself \"%.64s\", which is no peer in cluster.nodes",
                     hello->node);
    else
        return &cluster->members[node];
    return NULL;
}

static void begin_session(struct cluster *cluster, struct cluster_node *peer,
                          const struct hello *hello)
{
    peer->session = xcalloc(1, sizeof(*peer->session));
    peer->session->has_own = hello->has_own;
    peer->session->heals = hello->heals;
    peer->session->is_witness = hello->has_own || hello->remembers;
    peer->session->has_restored = hello->has_restored;
    memory_meet(cluster, peer);
    admission_meet(cluster, peer);
    resend_everything(peer->session);
    peer->session->confirmed_ms = cluster->now_ms;
    peer->heard_ms = cluster->moved_ms = cluster->now_ms;
    peer->problem.text[0] = '\0';
    peer->is_silent = false;
    peer->connections++;
    log_info("peer %s is connected", peer->name);
}

static void refuse(struct cluster *cluster, struct pending_connection *connection,
                   const char *cause)
{
    cluster->refused++;
    if (connection->peer && !connection->peer->channel) {
        note_problem(connection->peer, cause);
    } else if (!cluster->warned_ms || cluster->now_ms >= cluster->warned_ms + WARNING_INTERVAL_MS) {
        cluster->warned_ms = cluster->now_ms;
        log_warning("refused a cluster connection from %s: %s", addr_text(&connection->addr).text,
                    cause);
    }
    channel_free(connection->channel);
    connection->channel = NULL;
}

/* Peers may share an address, and then it is most likely one that is not connected. */
static struct cluster_node *peer_at(struct cluster *cluster, const struct addr *addr)
{
    struct cluster_node *found = NULL;

    FOR_EACH_PEER(peer, cluster)
        if (peer->listed && addr_equal(&peer->address.addr, addr) && (!found || !peer->channel))
            found = peer;
    return found;
}

static bool makes_way_before(const struct pending_connection *a, const struct pending_connection *b)
{
    return !a->peer != !b->peer ? !a->peer : a->since_ms < b->since_ms;
}

/* The oldest from an unknown address makes way, so that a flood from there keeps no peer out. */
static struct pending_connection *free_place(struct cluster *cluster)
{
    struct pending_connection *place = cluster->pending;

    for (struct pending_connection *connection = place; connection < cluster->pending + PENDING_MAX;
         connection++) {
        if (!connection->channel)
            return connection;
        if (makes_way_before(connection, place))
            place = connection;
    }
    refuse(cluster, place, "too many connections have not said who they are");
    return place;
}

void handshake_accept(struct cluster *cluster, struct channel *channel, const struct addr *from)
{
    *free_place(cluster) = (struct pending_connection){
        .channel = channel,
        .addr = *from,
        .peer = peer_at(cluster, from),
        .since_ms = cluster->now_ms,
    };
}

static void attend_pending(struct cluster *cluster, struct pending_connection *connection)
{
    struct hello hello = {0};
    struct cluster_node *peer = hear_hello(cluster, connection->channel, &hello);

    if (peer) {
        member_hang_up(cluster, peer);
        peer->channel = connection->channel;
        connection->channel = NULL;
        greet(cluster, peer);
        begin_session(cluster, peer, &hello);
    } else if (channel_failure(connection->channel)) {
        refuse(cluster, connection, channel_failure(connection->channel));
    } else if (cluster->now_ms >= connection->since_ms + SILENCE_MS) {
        refuse(cluster, connection, "it did not say hello");
    }
}

static void attend_dialled(struct cluster *cluster, struct cluster_node *peer)
{
    struct hello hello = {0};

    if (!peer->greeted && channel_is_secure(peer->channel))
        greet(cluster, peer);

    const struct cluster_node *answering = hear_hello(cluster, peer->channel, &hello);

    if (answering == peer)
        begin_session(cluster, peer, &hello);
    else if (answering)
        channel_fail(peer->channel, "node %s answers at its address", answering->name);
}

static void attend_peer(struct cluster *cluster, struct cluster_node *peer)
{
    if (!peer->session)
        attend_dialled(cluster, peer);
    if (peer->session)
        cluster_receive(cluster, peer);
    /* Routers notice its death sooner than this node does, and what it last said may not hold. */
    if (peer->session && cluster->now_ms >= peer->heard_ms + QUIET_MS)
        cluster->moved_ms = cluster->unsettled_ms = cluster->now_ms;
    if (!channel_failure(peer->channel)) {
        if (cluster->now_ms < peer->heard_ms + SILENCE_MS)
            return;
        channel_fail(peer->channel, "it has been silent for %d ms", SILENCE_MS);
        peer->is_silent = true;
    } else if (strcmp(channel_failure(peer->channel), strerror(ECONNREFUSED)) == 0) {
        peer->is_silent = false;
    }
    note_problem(peer, channel_failure(peer->channel));
    member_hang_up(cluster, peer);
    peer->dial_ms = cluster->now_ms + REDIAL_MS;
}

void handshake_attend(struct cluster *cluster)
{
    const struct cluster_node *self = &cluster->members[NODE_SELF];

    for (struct pending_connection *connection = cluster->pending;
         connection < cluster->pending + PENDING_MAX; connection++)
        if (connection->channel)
            attend_pending(cluster, connection);
    FOR_EACH_PEER(peer, cluster) {
        if (peer->channel) {
            attend_peer(cluster, peer);
        } else if (peer->listed && cluster->now_ms >= peer->dial_ms &&
                   strcmp(self->name, peer->name) < 0) {
            peer->channel = cluster->dial(cluster, peer);
            peer->heard_ms = cluster->now_ms;
        }
    }
}

void handshake_end_all(struct cluster *cluster)
{
    for (unsigned i = 0; i < PENDING_MAX; i++)
        channel_free(cluster->pending[i].channel);
    FOR_EACH_PEER(peer, cluster)
        member_hang_up(cluster, peer);
}
