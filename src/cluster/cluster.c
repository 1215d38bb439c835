/* The cluster's tick: who is up and in sync, and what the workers are told of it. */
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "state.h"

enum { PATIENCE_MS = 5000, PING_SLACK_MS = 200 };

/* Any peer may have stood in, and have this node's flows. */
static bool is_awaited(const struct cluster *cluster, const struct cluster_node *peer)
{
    return peer->listed && !peer->ever_caught_up &&
           (peer->session
                ? !peer->session->status.stuck
                : cluster->now_ms < RTE_MAX(cluster->linked_ms, cluster->resumed_ms) + PATIENCE_MS);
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
        if (peer->listed && !peer->ever_caught_up)
            log_warning("going on without the flows that peer %s may have", peer->name);
    log_info("in sync with the cluster");
    cluster->in_sync = true;
    cluster_note_move(cluster);
    return true;
}

static void tell_workers(const struct cluster *cluster)
{
    struct membership membership = {.connected = cluster->connected,
                                    .changed_ms = cluster->moved_ms,
                                    .complete = true,
                                    .admitting = cluster->admitting,
                                    .losses = cluster->losses,
                                    .unready = admission_unready(cluster),
                                    .heard_ms = cluster->heard_ms};

    FOR_EACH_PEER(peer, cluster)
        membership.complete &= !peer->listed || (peer->session && peer->session->caught_up);
    engines_set_membership(cluster->engines, &membership);
}

static unsigned differences_of(const struct cluster *cluster, const struct peer_session *session)
{
    unsigned sections = 0;

    for (unsigned i = 0; session && session->has_status && i < DIGEST_SECTIONS; i++)
        sections |= (session->status.digest.sections[i] != cluster->status.digest.sections[i]) << i;
    return sections;
}

static bool do_files_agree(const struct cluster *cluster)
{
    FOR_EACH_PEER(peer, cluster)
        if (differences_of(cluster, peer->session))
            return false;
    return true;
}

void cluster_tick(struct cluster *cluster, uint64_t now_ms)
{
    cluster->now_ms = now_ms;
    /* Now, when the workers are most likely to have read everything. */
    admission_update(cluster);
    handshake_attend(cluster);
    memory_update(cluster);

    bool changed = has_come_into_sync(cluster);

    if (cluster->predecessors && do_files_agree(cluster))
        cluster->predecessors = 0;
    placement_update(cluster);
    admission_update(cluster);
    cluster_send(cluster);
    tell_workers(cluster);
    FOR_EACH_PEER(peer, cluster) {
        changed |= peer->told != peer_state_of(peer);
        peer->told = peer_state_of(peer);
    }
    changed |= cluster->has_news;
    cluster->has_news = false;
    if (changed && cluster->on_change)
        cluster->on_change(cluster->context);
}

struct cluster *cluster_begin(struct engines *engines, const struct config *config,
                              const struct snapshot *snapshot, cluster_dialler *dial,
                              uint64_t now_ms)
{
    struct cluster *cluster = xcalloc(1, sizeof(*cluster));

    cluster->engines = engines;
    cluster->dial = dial;
    cluster->detained = evbuffer_new();
    cluster->now_ms = cluster->started_ms = cluster->moved_ms = cluster->linked_ms = now_ms;
    cluster_follow(cluster, config, snapshot);
    return cluster;
}

void cluster_listen(struct cluster *cluster, cluster_listener *listener, void *context)
{
    cluster->on_change = listener;
    cluster->context = context;
}

void cluster_set_owners(struct cluster *cluster, struct cluster_owners owners)
{
    cluster->owners = owners;
}

void cluster_set_reader(struct cluster *cluster, cluster_reader *reader, void *context)
{
    cluster->on_text = reader;
    cluster->text_context = context;
}

void cluster_set_digest(struct cluster *cluster, struct config_digest digest)
{
    cluster->status.digest = digest;
    FOR_EACH_PEER(peer, cluster)
        if (peer->session)
            peer->session->ping_ms = 0;
}

static void follow_config(struct cluster *cluster, const struct config *config,
                          const struct snapshot *snapshot)
{
    members_follow(cluster, config);

    uint64_t gainers = homes_follow(cluster, config, snapshot);

    cluster->config_serial = snapshot->config_serial;
    FOR_EACH_PEER(peer, cluster) {
        if (!peer->session)
            continue;
        /* An id may stand for something else now. */
        memset(peer->session->named, 0, sizeof(peer->session->named));
        /* So that it is owed their flows again. */
        peer->session->holds &= ~gainers;
        peer->session->ping_ms = 0;
    }
    if (gainers) {
        cluster->unsettled_ms = cluster->now_ms;
        cluster_note_move(cluster);
    }
    placement_update(cluster);
    admission_update(cluster);
    tell_workers(cluster);
}

void cluster_follow(struct cluster *cluster, const struct config *config,
                    const struct snapshot *snapshot)
{
    if (cluster->config_serial != snapshot->config_serial)
        follow_config(cluster, config, snapshot);
    cluster->snapshot = snapshot;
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
    const struct peer_session *session = cluster->members[cluster->status.backup].session;

    return session && session->in_sync ? session->faults : FAULTS_MAX;
}

void cluster_end(struct cluster *cluster)
{
    handshake_end_all(cluster);
    evbuffer_free(cluster->detained);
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
    return cluster->listed_count - 1;
}

/* The last round trip, or the wait for the next one if that is overdue. */
static uint32_t lag_of(const struct cluster *cluster, const struct peer_session *session)
{
    uint32_t waited = cluster->now_ms - session->confirmed_ms;

    return waited > session->lag_ms + PING_SLACK_MS ? waited : session->lag_ms;
}

struct peer_status cluster_peer(const struct cluster *cluster, size_t index)
{
    const struct cluster_node *peer =
        &cluster->members[cluster->numbers[index + (index >= cluster->snapshot->node)]];
    const struct peer_session *session = peer->session;
    const char *problem = peer->problem.text[0] ? peer->problem.text : "it has not connected yet";

    return (struct peer_status){
        .name = peer->name,
        .address = peer->address,
        .state = peer_state_of(peer),
        .problem = session ? NULL : problem,
        .is_silent = peer->is_silent,
        .is_backup = cluster->status.backup == peer->node,
        .is_backed_up = cluster->placement.holders[peer->node] & node_bit(NODE_SELF),
        .reads_text = session && session->heals,
        .has_digest = session && session->has_status,
        .differences = differences_of(cluster, session),
        .in_sync = session && session->in_sync,
        .lag_ms = session ? lag_of(cluster, session) : 0,
        .queued_bytes = session ? channel_backlog(peer->channel) : 0,
        .sent = peer->sent,
        .received = peer->received,
        .overflows = peer->overflows,
        .connections = peer->connections,
    };
}

bool cluster_has_backup(const struct cluster *cluster)
{
    return peer_state_of(&cluster->members[cluster->status.backup]) == PEER_UP;
}

bool cluster_backup_lag(const struct cluster *cluster, uint32_t *lag_ms)
{
    const struct cluster_node *backup = &cluster->members[cluster->status.backup];

    if (!cluster_has_backup(cluster) || backup->node != cluster->members[NODE_SELF].preferred)
        return false;
    *lag_ms = lag_of(cluster, backup->session);
    return true;
}

void cluster_note_backed_up(struct cluster *cluster, uint64_t before_ms)
{
    cluster->backed_up_ms = before_ms;
}
