/* From the workers to the peers. */
#include "weir/base/log.h"

#include "state.h"

enum { BATCH = 64, BATCHES_A_TICK = 128 };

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

static void send_status(struct cluster *cluster, struct cluster_node *peer)
{
    const struct peer_session *session = peer->session;
    struct status *status = &cluster->status;

    if (!has_room(peer))
        return;
    status->stamp_ms = cluster->now_ms;
    status->holds = session->holds;
    status->sent = session->sent;
    status->missed = session->missed;
    status->stuck =
        session->resend.awaited && cluster->now_ms >= session->resend.asked_ms + SILENCE_MS;
    peer_ids_send_nodes(cluster, peer,
                        status->keeps | node_bit(status->backup) | status->homes.nodes |
                            status->wants | session->holds);
    status_code(channel_begin(peer->channel, FRAME_STATUS), status);
    channel_end(peer->channel);
}

bool cluster_send_text(struct cluster *cluster, const char *name, const char *text)
{
    uint32_t node = member_named(cluster, name);
    struct cluster_node *peer = &cluster->members[node == NUMBER_UNKNOWN ? NODE_SELF : node];
    size_t left = strlen(text);

    if (!peer->session || !peer->session->heals || left > CLUSTER_TEXT_MAX ||
        channel_backlog(peer->channel) > BACKLOG_MAX + CLUSTER_TEXT_MAX)
        return false;
    for (size_t size; left; left -= size, text += size) {
        struct codec *body = channel_begin(peer->channel, FRAME_TEXT);

        size = RTE_MIN(left, FRAME_BODY_MAX - 1u);
        codec_u8(body, &(uint8_t){size < left});
        codec_bytes(body, (char *)text, size);
        channel_end(peer->channel);
    }
    return true;
}

static void fall_behind(const struct cluster *cluster, struct cluster_node *peer, bool in_resend)
{
    struct peer_session *session = peer->session;
    uint64_t missed = session->holds & admission_used_since(cluster, cluster->now_ms);

    if (!session->resend.whole)
        log_warning("peer %s has missed changes, and will be sent everything again", peer->name);
    peer->overflows += !session->resend.whole;
    resend_everything(session);
    doubt_flows_of(session, missed);
    session->missed |= missed;
    if (in_resend)
        session->resend.sending = 0;
}

static void send_sync_message(struct cluster *cluster, struct cluster_node *peer,
                              struct sync_message *message)
{
    if (!peer->session)
        return;
    if (!has_room(peer)) {
        fall_behind(cluster, peer, message->resent);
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

/* A backup that has had the flows since before this node stopped knows which restored flows have
 * ended. */
static bool judges_restored(const struct cluster *cluster)
{
    const struct peer_session *backup =
        cluster->members[cluster->members[NODE_SELF].preferred].session;

    return cluster->backed_up_ms && backup && backup->is_witness && backup->caught_up;
}

/* A peer that has its own flows lacks at most those that went on here while it heard nothing. */
static struct sync_batch first_page(const struct cluster *cluster, const struct cluster_node *peer)
{
    const struct peer_session *session = peer->session;
    uint64_t own = node_bit(peer->node);
    uint64_t owed = session->resend.owed;
    bool are_partners = session->holds & node_bit(NODE_SELF) || cluster->stands_by & own;

    return (struct sync_batch){.owners = session->has_own ? owed & ~own : owed,
                               .carried = own & owed,
                               .homes = owed,
                               .gone = session->resend.gone,
                               .held = session->holds,
                               .returned_before_ms = cluster->backed_up_ms,
                               .prunes = judges_restored(cluster),
                               .with_clients = are_partners};
}

static void resend_some(struct cluster *cluster, struct cluster_node *peer)
{
    struct resend *resend = &peer->session->resend;

    /* Restored flows are judged first. A peer that has not had its own must not wait for that. */
    if (resend->awaited || channel_backlog(peer->channel) > BACKLOG_LOW ||
        ((cluster->backed_up_ms || cluster->recalled) && !passes_flows_on(cluster) &&
         peer->session->is_witness))
        return;
    if (resend->running && resend->batch.done &&
        ++resend->worker == engines_count(cluster->engines)) {
        resend->running = false;
        peer->session->sent |= resend->sending;
        peer->session->resent_ms = cluster->now_ms;
        peer->session->missed &= ~resend->sending;
        peer->session->ping_ms = 0;
        cluster_send_signal(peer, FRAME_RESENT);
    } else if (resend->running && resend->batch.done) {
        resend->batch = resend->first;
        resend->batch.serial = ++cluster->batch_serial;
    } else if (!resend->running && resend->due) {
        struct sync_batch first = first_page(cluster, peer);

        first.serial = ++cluster->batch_serial;
        *resend = (struct resend){
            .running = true, .sending = resend->owed, .first = first, .batch = first};
        cluster_send_signal(peer, FRAME_RESENDING);
    }
    resend->asked_ms = cluster->now_ms;
    resend->awaited =
        resend->running &&
        engine_put_sync(
            engines_at(cluster->engines, resend->worker),
            &(struct sync_message){.kind = SYNC_BATCH, .from = peer->node, .batch = resend->batch});
}

static bool is_ping_due(const struct cluster *cluster, const struct cluster_node *peer)
{
    return peer->session && cluster->now_ms >= peer->session->ping_ms + PING_INTERVAL_MS;
}

void cluster_send(struct cluster *cluster)
{
    uint64_t lost = engines_replication_counters(cluster->engines).changes_lost;
    uint64_t due = 0;

    /* Ahead of the flows, which a new backup keeps only once it knows that it is one. */
    FOR_EACH_PEER(peer, cluster) {
        if (!is_ping_due(cluster, peer))
            continue;
        due |= node_bit(peer->node);
        peer->session->ping_ms = cluster->now_ms;
        send_status(cluster, peer);
    }
    cluster->oldest_ms = cluster->now_ms;
    for (unsigned worker = 0; worker < engines_count(cluster->engines); worker++)
        empty_worker(cluster, engines_at(cluster->engines, worker));
    pass_between_workers(cluster);
    FOR_EACH_PEER(peer, cluster) {
        if (!peer->session)
            continue;
        if (lost != cluster->changes_lost)
            fall_behind(cluster, peer, false);
        resend_some(cluster, peer);
        if (due & node_bit(peer->node))
            cluster_send_ping(peer, FRAME_PING,
                              (struct ping){cluster->oldest_ms, cluster->in_sync, cluster->faults});
        channel_flush(peer->channel);
    }
    cluster->changes_lost = lost;
}
