/* From the workers to the peers. */
#include "weir/base/log.h"

#include "state.h"

enum { PING_INTERVAL_MS = 100, BATCH = 64, BATCHES_A_TICK = 128 };

static bool has_room(const struct cluster_node *peer)
{
    return channel_backlog(peer->channel) < BACKLOG_MAX;
}

void cluster_send_signal(struct cluster_node *peer, enum frame_kind kind)
{
    channel_begin(peer->channel, kind);
    channel_end(peer->channel);
}

void cluster_send_ping(struct cluster_node *peer, enum frame_kind kind, struct ping ping)
{
    if (!has_room(peer))
        return;
    ping_code(channel_begin(peer->channel, kind), &ping);
    channel_end(peer->channel);
}

static void fall_behind(struct cluster_node *peer)
{
    struct peer_session *session = peer->session;

    if (!session->resend.due)
        log_warning("peer %s has missed changes, and will be sent everything again", peer->name);
    peer->overflows += !session->resend.due;
    session->resend.due = true;
}

static void send_sync_message(struct cluster *cluster, struct cluster_node *peer,
                              struct sync_message *message)
{
    if (!peer->session)
        return;
    if (!has_room(peer)) {
        fall_behind(peer);
        return;
    }
    peer_ids_send(cluster, peer, message);
    sync_message_code(channel_begin(peer->channel, FRAME_FLOW + message->kind), message);
    channel_end(peer->channel);
    peer->sent += sync_message_has_flow(message);
}

static void take_batch(struct cluster *cluster, const struct sync_message *message)
{
    struct peer_session *session = cluster->members[message->from].session;

    if (session && session->resend.batch.serial == message->batch.serial) {
        session->resend.batch = message->batch;
        session->resend.awaited = false;
    }
}

static void route(struct cluster *cluster, struct sync_message *message)
{
    if (serial_after(cluster->oldest_ms, message->at_ms))
        cluster->oldest_ms = message->at_ms;
    if (message->kind == SYNC_BATCH)
        take_batch(cluster, message);
    else if (message->to == node_bit(NODE_SELF))
        evbuffer_add(cluster->detained, message, sizeof(*message));
    else
        for (uint64_t to = message->to; to; to &= to - 1)
            send_sync_message(cluster, &cluster->members[__builtin_ctzll(to)], message);
}

static void empty_worker(struct cluster *cluster, struct engine *engine)
{
    struct sync_message messages[BATCH];

    for (unsigned batches = 0, count = BATCH; batches < BATCHES_A_TICK && count == BATCH;
         batches++) {
        count = engine_take_sync(engine, messages, BATCH);
        for (unsigned i = 0; i < count; i++)
            route(cluster, &messages[i]);
    }
}

static void pass_between_workers(struct cluster *cluster)
{
    struct sync_message message;

    while (evbuffer_copyout(cluster->detained, &message, sizeof(message)) > 0 &&
           engine_put_sync(engines_at(cluster->engines, message.worker), &message))
        evbuffer_drain(cluster->detained, sizeof(message));
}

/* A backup that has run since before this node stopped knows which restored flows have ended. */
static bool judges_restored(const struct cluster *cluster, const struct cluster_node *peer)
{
    return cluster->backed_up_ms && peer->session->has_own &&
           cluster->members[NODE_SELF].backup == peer->node;
}

/* A peer that has its own flows lacks at most those that went on here while it heard nothing. */
static struct sync_batch first_page(struct cluster *cluster, const struct cluster_node *peer)
{
    struct sync_batch batch = {.carried = node_bit(peer->node),
                               .owners = peer->session->has_own ? 0 : node_bit(peer->node),
                               .serial = ++cluster->batch_serial,
                               .returned_before_ms = cluster->backed_up_ms,
                               .prunes = judges_restored(cluster, peer),
                               .with_clients = peer->backup == NODE_SELF ||
                                               cluster->members[NODE_SELF].backup == peer->node};

    for (unsigned node = 0; node < cluster->member_count; node++)
        if (node != peer->node && cluster->members[node].backup == peer->node)
            batch.owners |= node_bit(node);
    return batch;
}

static void resend_some(struct cluster *cluster, struct cluster_node *peer)
{
    struct resend *resend = &peer->session->resend;

    if (resend->awaited || channel_backlog(peer->channel) > BACKLOG_LOW ||
        (judges_restored(cluster, peer) && !peer->ever_caught_up))
        return;
    if (resend->running && resend->batch.done &&
        ++resend->worker == engines_count(cluster->engines)) {
        resend->running = false;
        cluster_send_signal(peer, FRAME_RESENT);
    } else if (resend->running && resend->batch.done) {
        resend->batch = first_page(cluster, peer);
    } else if (!resend->running && resend->due) {
        *resend = (struct resend){.running = true, .batch = first_page(cluster, peer)};
        cluster_send_signal(peer, FRAME_RESENDING);
    }
    resend->awaited =
        resend->running &&
        engine_put_sync(
            engines_at(cluster->engines, resend->worker),
            &(struct sync_message){.kind = SYNC_BATCH, .from = peer->node, .batch = resend->batch});
}

void cluster_send(struct cluster *cluster)
{
    uint64_t lost = engines_replication_counters(cluster->engines).changes_lost;

    cluster->oldest_ms = cluster->now_ms;
    for (unsigned worker = 0; worker < engines_count(cluster->engines); worker++)
        empty_worker(cluster, engines_at(cluster->engines, worker));
    pass_between_workers(cluster);
    FOR_EACH_PEER(peer, cluster) {
        if (!peer->session)
            continue;
        if (lost != cluster->changes_lost)
            fall_behind(peer);
        resend_some(cluster, peer);
        if (cluster->now_ms >= peer->session->ping_ms + PING_INTERVAL_MS) {
            peer->session->ping_ms = cluster->now_ms;
            cluster_send_ping(peer, FRAME_PING,
                              (struct ping){cluster->oldest_ms, cluster->in_sync, cluster->faults});
        }
        channel_flush(peer->channel);
    }
    cluster->changes_lost = lost;
}
