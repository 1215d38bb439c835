/* From a peer to the workers. What they have no room for stays unread, which slows the peer. */
#include "weir/engine/transfer.h"

#include "state.h"

/* Left for batches, and for the messages that workers pass to each other. */
enum { ROOM_KEPT = 2048 };

static void deliver(const struct cluster *cluster, const struct sync_message *message)
{
    const struct engines *engines = cluster->engines;
    const struct tuple *tuple =
        sync_message_has_flow(message) ? &message->flow.tuples[ORIGINAL] : &message->tuple;

    if (message->kind != SYNC_CLIENT) {
        engine_put_sync(engines_at(engines, engines_owner(engines, tuple)), message);
        return;
    }
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_put_sync(engines_at(engines, worker), message);
}

/* Ages are relative, and a message may have lain in a queue for seconds. */
static void add_delay(const struct cluster *cluster, const struct peer_session *session,
                      struct wire_flow *flow)
{
    int32_t delay_ms = (int32_t)((uint32_t)cluster->now_ms - session->status.stamp_ms -
                                 session->clock_gap_ms - PING_INTERVAL_MS);

    if (!session->has_status || delay_ms <= 0)
        return;
    flow->age_ms += delay_ms;
    flow->idle_ms += RTE_MIN((uint32_t)delay_ms, UINT32_MAX - flow->idle_ms);
}

/* The least gap so far. It creeps up, since clocks drift. */
static void follow_clock(const struct cluster *cluster, struct peer_session *session,
                         uint32_t stamp_ms)
{
    uint32_t gap_ms = (uint32_t)cluster->now_ms - stamp_ms;

    session->clock_gap_ms = session->has_status && serial_after(gap_ms, session->clock_gap_ms)
                                ? session->clock_gap_ms + 1
                                : gap_ms;
}

static void read_sync_message(struct cluster *cluster, struct cluster_node *peer, uint8_t kind,
                              struct codec *body)
{
    struct sync_message message = {.kind = kind - FRAME_FLOW, .from = peer->node};

    sync_message_code(body, &message);
    peer->received += sync_message_has_flow(&message);
    if (sync_message_has_flow(&message))
        add_delay(cluster, peer->session, &message.flow);
    if (message.kind == SYNC_LOOKUP && cluster->doubted)
        message.urgent = memory_has_quiet_witness(cluster);
    if (message.resent)
        cluster->unsettled_ms = cluster->now_ms;
    if (!body->failed && peer_ids_translate(cluster, peer, &message))
        deliver(cluster, &message);
}

static void read_name(struct cluster_node *peer, struct codec *body)
{
    struct name name = {0};

    name_code(body, &name);
    if (!body->failed)
        peer_ids_learn(peer->session, &name);
}

static void read_ping(const struct cluster *cluster, struct cluster_node *peer, uint8_t kind,
                      struct codec *body)
{
    struct peer_session *session = peer->session;
    struct ping ping = {.faults = FAULTS_MAX}; /* a node that does not say is not relied on */

    ping_code(body, &ping);
    session->in_sync = ping.in_sync;
    session->faults = ping.faults;
    /* A starting peer has yet to choose the holders, so what it does not send may still live. */
    if (!ping.in_sync)
        peer->vouches = 0;
    if (kind == FRAME_PING) {
        cluster_send_ping(peer, FRAME_PONG,
                          (struct ping){ping.stamp_ms, cluster->in_sync, cluster->faults});
        return;
    }
    session->lag_ms = (uint32_t)cluster->now_ms - ping.stamp_ms;
    session->confirmed_ms = cluster->now_ms - RTE_MIN((uint64_t)session->lag_ms, cluster->now_ms);
    peer->answered_ms = session->confirmed_ms;
    if (has_confirmed(session))
        peer->had_ms = session->confirmed_ms;
}

static void translate_homes(struct cluster *cluster, struct peer_session *session,
                            const struct homes *theirs, struct homes *ours)
{
    *ours = (struct homes){0};
    for (uint64_t left = theirs->nodes; left; left &= left - 1) {
        uint32_t node = peer_ids_enrol(cluster, session, __builtin_ctzll(left));

        if (node == NUMBER_UNKNOWN)
            continue;
        ours->nodes |= node_bit(node);
        ours->hashes[node] = theirs->hashes[__builtin_ctzll(left)];
    }
}

static void read_status(struct cluster *cluster, struct cluster_node *peer, struct codec *body)
{
    struct peer_session *session = peer->session;
    struct status theirs = {0};

    status_code(body, &theirs);
    body->failed |= theirs.backup >= CLUSTER_NODES_MAX;
    if (body->failed)
        return;

    struct status status = theirs;

    translate_homes(cluster, session, &theirs.homes, &status.homes);
    /* It waits to be told that it has their flows, even if there are none. */
    for (uint64_t left = theirs.wants; left; left &= left - 1)
        peer_ids_enrol(cluster, session, __builtin_ctzll(left));

    uint64_t backup = peer_ids_nodes(cluster, session, node_bit(theirs.backup));

    status.backup = backup ? (unsigned)__builtin_ctzll(backup) : peer->node;
    status.keeps = peer_ids_nodes(cluster, session, theirs.keeps);
    status.wants = peer_ids_nodes(cluster, session, theirs.wants);
    status.holds = peer_ids_nodes(cluster, session, theirs.holds);
    status.sent = peer_ids_nodes(cluster, session, theirs.sent);
    status.missed = peer_ids_nodes(cluster, session, theirs.missed);

    bool is_news = status.backup != session->status.backup ||
                   status.keeps != session->status.keeps || status.holds != session->status.holds ||
                   memcmp(&status.homes, &session->status.homes, sizeof(status.homes)) != 0;

    follow_clock(cluster, session, status.stamp_ms);
    session->status = status;
    session->has_status = true;
    session->doubted &= ~status.sent;
    /* The flows that follow may be for this node to keep. */
    if (is_news)
        placement_update(cluster);
}

static void read_text(const struct cluster *cluster, struct cluster_node *peer, struct codec *body)
{
    struct peer_session *session = peer->session;
    uint8_t more = 0;

    codec_u8(body, &more);
    body->failed |= session->text.count + (body->end - body->at) > CLUSTER_TEXT_MAX;
    while (!body->failed && body->at < body->end)
        *APPEND(session->text) = (char)*body->at++;
    if (more || body->failed)
        return;
    *APPEND(session->text) = '\0';
    if (cluster->on_text)
        cluster->on_text(cluster->text_context, peer->name, session->text.items);
    free(session->text.items);
    session->text.items = NULL;
    session->text.count = 0;
}

static void read_frame(struct cluster *cluster, struct cluster_node *peer, uint8_t kind,
                       struct codec *body)
{
    if (kind >= FRAME_FLOW && kind <= FRAME_NOT_YET)
        read_sync_message(cluster, peer, kind, body);
    else if (kind == FRAME_NAME)
        read_name(peer, body);
    else if (kind == FRAME_PING || kind == FRAME_PONG)
        read_ping(cluster, peer, kind, body);
    else if (kind == FRAME_RESENDING || kind == FRAME_RESENT)
        peer->session->caught_up = kind == FRAME_RESENT;
    else if (kind == FRAME_STATUS)
        read_status(cluster, peer, body);
    else if (kind == FRAME_TEXT)
        read_text(cluster, peer, body);
    else if (kind == FRAME_MOVED)
        cluster->moved_ms = cluster->now_ms;
    peer->ever_caught_up |= peer->session->caught_up;
    if (body->failed)
        channel_fail(peer->channel, "it sent a frame of kind %u that makes no sense", kind);
}

void cluster_receive(struct cluster *cluster, struct cluster_node *peer)
{
    struct codec body;
    uint8_t kind;

    /* Each message may lead to one of those, so this is what bounds them. */
    if (evbuffer_get_length(cluster->detained))
        return;
    for (unsigned room = engines_sync_room(cluster->engines);
         room > ROOM_KEPT && channel_next(peer->channel, &kind, &body); room--) {
        peer->heard_ms = cluster->now_ms;
        read_frame(cluster, peer, kind, &body);
        if (body.failed)
            return;
    }
}
