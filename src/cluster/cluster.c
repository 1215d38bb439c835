/* The cluster's tick: who is up and in sync, and what the workers are told of it. */
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/engine/transfer.h"

#include "state.h"

enum {
    TICK_NS = 2000000, /* workers wake nobody, so their rings are polled */
    PATIENCE_MS = 5000,
    /* A cable straight to a dead peer never gets its link. */
    LINK_PATIENCE_MS = 30000,
    PING_SLACK_MS = 200,
};

static enum peer_state state_of(const struct cluster_node *peer)
{
    const struct peer_session *session = peer->session;

    if (!session)
        return PEER_DOWN;
    return session->caught_up && !session->resend.due && !session->resend.running ? PEER_UP
                                                                                  : PEER_SYNCING;
}

static bool is_partner(const struct cluster *cluster, const struct cluster_node *peer)
{
    return peer->backup == NODE_SELF || cluster->members[NODE_SELF].backup == peer->node;
}

/* Any peer may have flows for this node, but only its backup and those it backs up must. */
static bool is_awaited(const struct cluster *cluster, const struct cluster_node *peer)
{
    if (peer->ever_caught_up)
        return false;
    return peer->session ||
           (is_partner(cluster, peer) && cluster->now_ms < cluster->linked_ms + PATIENCE_MS);
}

/* Peers may be reached through a host interface, whose card has its link only seconds later. */
static bool awaits_link(const struct cluster *cluster)
{
    if (cluster->in_sync || cluster->now_ms >= cluster->started_ms + LINK_PATIENCE_MS)
        return false;

    const struct snapshot *snapshot = cluster->snapshot;
    const struct address_entry *own =
        snapshot_address(snapshot, &cluster->members[NODE_SELF].address.addr);

    return own && own->port != PORT_NONE &&
           !dataplane_link_is_up(cluster->dataplane, snapshot->ports[own->port].options.device);
}

static bool has_come_into_sync(struct cluster *cluster)
{
    bool awaits = cluster->in_sync || evbuffer_get_length(cluster->detained) ||
                  !engines_has_read_sync(cluster->engines);

    FOR_EACH_PEER(peer, cluster)
        awaits |= is_awaited(cluster, peer);
    if (awaits)
        return false;
    FOR_EACH_PEER(peer, cluster)
        if (is_partner(cluster, peer) && !peer->ever_caught_up)
            log_warning("going on without the flows that peer %s may have", peer->name);
    log_info("in sync with the cluster");
    cluster->in_sync = true;
    cluster_note_move(cluster);
    return true;
}

static void tell_workers(const struct cluster *cluster)
{
    struct membership membership = {
        .changed_ms = cluster->moved_ms, .complete = true, .admitting = cluster->in_sync};

    FOR_EACH_PEER(peer, cluster) {
        membership.connected |= peer->session ? node_bit(peer->node) : 0;
        membership.complete &= peer->session && peer->session->caught_up;
    }
    engines_set_membership(cluster->engines, &membership);
}

static void on_tick(evutil_socket_t timer, short what, void *argument)
{
    struct cluster *cluster = argument;
    uint64_t expiries;

    if (what & EV_READ && read(timer, &expiries, sizeof(expiries)) < 0)
        return;
    cluster->now_ms = dataplane_now_ms(cluster->dataplane);
    handshake_attend(cluster);
    if (awaits_link(cluster))
        cluster->linked_ms = cluster->now_ms;

    bool changed = has_come_into_sync(cluster);

    cluster_send(cluster);
    tell_workers(cluster);
    FOR_EACH_PEER(peer, cluster) {
        changed |= peer->told != state_of(peer);
        peer->told = state_of(peer);
    }
    if (changed && cluster->on_change)
        cluster->on_change(cluster->context);
}

/* This node comes first, and the others keep their order. */
static unsigned number_of(const struct config *config, uint32_t index)
{
    return index == config->cluster.node ? NODE_SELF : index + (index < config->cluster.node);
}

static void enrol(struct cluster *cluster, const struct config *config)
{
    uint8_t backups[CLUSTER_NODES_MAX] = {0};

    cluster->member_count = config->cluster.nodes.count;
    for (uint32_t i = 0; i < cluster->member_count; i++) {
        const struct config_node *settings = &config->cluster.nodes.items[i];
        unsigned node = number_of(config, i);

        backups[node] = number_of(config, settings->backup);
        cluster->members[node] = (struct cluster_node){.name = xstrdup(settings->name),
                                                       .node = node,
                                                       .backup = backups[node],
                                                       .address = settings->address};
    }
    engines_join(cluster->engines, backups);
    tell_workers(cluster);
}

static bool start_events(struct cluster *cluster, struct event_base *events, struct error *error)
{
    const struct endpoint *address = &cluster->members[NODE_SELF].address;

    cluster->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (timerfd_settime(cluster->timer, 0, &(struct itimerspec){{0, TICK_NS}, {0, TICK_NS}}, NULL))
        return fail(error, "cannot create a timer: %m");
    cluster->listener = socket_listen(address, BIND_EVEN_ABSENT);
    if (cluster->listener < 0)
        return fail(error, "cannot listen for peers on %s: %m", backend_text(address).text);
    cluster->acceptor = acceptor_create(events, cluster->listener, handshake_accept, cluster);
    cluster->tick = event_new(events, cluster->timer, EV_READ | EV_PERSIST, on_tick, cluster);
    event_add(cluster->tick, NULL);
    return true;
}

struct cluster *cluster_create(struct event_base *events, struct dataplane *dataplane,
                               const struct config *config, const struct snapshot *snapshot,
                               struct error *error)
{
    struct cluster *cluster = xcalloc(1, sizeof(*cluster));

    cluster->dataplane = dataplane;
    cluster->engines = dataplane_engines(dataplane);
    cluster_follow(cluster, snapshot);
    cluster->detained = evbuffer_new();
    cluster->listener = cluster->timer = -1;
    cluster->now_ms = cluster->started_ms = cluster->moved_ms = dataplane_now_ms(dataplane);
    cluster->linked_ms = cluster->now_ms;
    enrol(cluster, config);
    if (!keys_load(&cluster->keys, config->cluster.key_file, error) ||
        !start_events(cluster, events, error)) {
        cluster_free(cluster);
        return NULL;
    }
    for (unsigned worker = 0; worker < engines_count(cluster->engines); worker++) {
        struct engine *engine = engines_at(cluster->engines, worker);

        engine_begin(engine, snapshot, cluster->now_ms);
        engine_set_cookie_secret(engine, &cluster->keys.cookie_secret);
    }
    return cluster;
}

void cluster_listen(struct cluster *cluster, cluster_listener *listener, void *context)
{
    cluster->on_change = listener;
    cluster->context = context;
}

void cluster_follow(struct cluster *cluster, const struct snapshot *snapshot)
{
    cluster->snapshot = snapshot;
    if (cluster->config_serial == snapshot->config_serial)
        return;
    cluster->config_serial = snapshot->config_serial;
    /* An id may stand for something else now. */
    FOR_EACH_PEER(peer, cluster)
        if (peer->session)
            memset(peer->session->named, 0, sizeof(peer->session->named));
}

void cluster_note_move(struct cluster *cluster)
{
    cluster->moved_ms = cluster->now_ms;
    FOR_EACH_PEER(peer, cluster)
        if (peer->session)
            cluster_send_signal(peer, FRAME_MOVED);
}

void cluster_set_faults(struct cluster *cluster, uint8_t faults)
{
    cluster->faults = faults;
}

uint8_t cluster_backup_faults(const struct cluster *cluster)
{
    const struct peer_session *session =
        cluster->members[cluster->members[NODE_SELF].backup].session;

    return session && session->in_sync ? session->faults : FAULTS_MAX;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    handshake_end_all(cluster);
    acceptor_free(cluster->acceptor);
    if (cluster->tick)
        event_free(cluster->tick);
    if (cluster->listener >= 0)
        close(cluster->listener);
    if (cluster->timer >= 0)
        close(cluster->timer);
    evbuffer_free(cluster->detained);
    keys_free(&cluster->keys);
    for (unsigned node = 0; node < cluster->member_count; node++)
        free(cluster->members[node].name);
    free(cluster);
}

bool cluster_is_in_sync(const struct cluster *cluster)
{
    return !cluster || cluster->in_sync;
}

uint64_t cluster_refusals(const struct cluster *cluster)
{
    return cluster->refused;
}

size_t cluster_peer_count(const struct cluster *cluster)
{
    return cluster->member_count - 1;
}

/* The last round trip, or the wait for the next one if that is overdue. */
static uint32_t lag_of(const struct cluster *cluster, const struct peer_session *session)
{
    uint32_t waited = (uint32_t)cluster->now_ms - session->confirmed_ms;

    return waited > session->lag_ms + PING_SLACK_MS ? waited : session->lag_ms;
}

struct peer_status cluster_peer(const struct cluster *cluster, size_t index)
{
    const struct cluster_node *peer = &cluster->members[1 + index];
    const struct peer_session *session = peer->session;
    const char *problem = peer->problem.text[0] ? peer->problem.text : "it has not connected yet";

    return (struct peer_status){
        .name = peer->name,
        .address = peer->address,
        .state = state_of(peer),
        .problem = session ? NULL : problem,
        .is_backup = cluster->members[NODE_SELF].backup == peer->node,
        .is_backed_up = peer->backup == NODE_SELF,
        .in_sync = session && session->in_sync,
        .lag_ms = session ? lag_of(cluster, session) : 0,
        .queued_bytes = session ? channel_backlog(peer->channel) : 0,
        .sent = peer->sent,
        .received = peer->received,
        .overflows = peer->overflows,
        .connections = peer->connections,
    };
}

bool cluster_backup_lag(const struct cluster *cluster, uint32_t *lag_ms)
{
    const struct cluster_node *backup = &cluster->members[cluster->members[NODE_SELF].backup];

    if (state_of(backup) != PEER_UP)
        return false;
    *lag_ms = lag_of(cluster, backup->session);
    return true;
}

void cluster_note_backed_up(struct cluster *cluster, uint64_t before_ms)
{
    cluster->backed_up_ms = before_ms;
}
