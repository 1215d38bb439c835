/* From a peer to the workers. What they have no room for stays unread, which slows the peer. */
#include "weir/engine/transfer.h"

#include "state.h"

/* Left for pages, and for the notes that workers pass to each other. */
enum { ROOM_KEPT = 2048 };

static void deliver(const struct cluster *cluster, const struct note *note)
{
    const struct engines *engines = cluster->engines;
    const struct tuple *tuple = note_has_flow(note) ? &note->flow.tuples[ORIGINAL] : &note->tuple;

    if (note->kind != NOTE_CLIENT) {
        engine_put_note(engines_at(engines, engines_owner(engines, tuple)), note);
        return;
    }
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_put_note(engines_at(engines, worker), note);
}

static void read_note(struct cluster *cluster, struct member *peer, uint8_t kind,
                      struct codec *body)
{
    struct note note = {.kind = kind - FRAME_FLOW, .from = peer->node};

    note_code(body, &note);
    peer->received += note_has_flow(&note);
    if (!body->failed && names_translate(cluster, peer->session, &note))
        deliver(cluster, &note);
}

static void read_name(struct member *peer, struct codec *body)
{
    struct name name = {0};

    name_code(body, &name);
    if (!body->failed)
        names_learn(peer->session, &name);
}

static void read_ping(const struct cluster *cluster, struct member *peer, uint8_t kind,
                      struct codec *body)
{
    struct session *session = peer->session;
    struct ping ping = {.faults = FAULTS_MAX}; /* a node that does not say is not relied on */

    ping_code(body, &ping);
    session->in_sync = ping.in_sync;
    session->faults = ping.faults;
    if (kind == FRAME_PING) {
        send_ping(peer, FRAME_PONG,
                  (struct ping){ping.stamp_ms, cluster->in_sync, cluster->faults});
        return;
    }
    session->confirmed_ms = ping.stamp_ms;
    session->lag_ms = (uint32_t)dataplane_now_ms(cluster->dataplane) - ping.stamp_ms;
}

static void read_frame(struct cluster *cluster, struct member *peer, uint8_t kind,
                       struct codec *body)
{
    if (kind >= FRAME_FLOW && kind <= FRAME_NOT_YET)
        read_note(cluster, peer, kind, body);
    else if (kind == FRAME_NAME)
        read_name(peer, body);
    else if (kind == FRAME_PING || kind == FRAME_PONG)
        read_ping(cluster, peer, kind, body);
    else if (kind == FRAME_RESENDING || kind == FRAME_RESENT)
        peer->session->caught_up = kind == FRAME_RESENT;
    else if (kind == FRAME_MOVED)
        cluster->moved_ms = cluster->now_ms;
    peer->ever_caught_up |= peer->session->caught_up;
    if (body->failed)
        channel_fail(peer->channel, "it sent a frame of kind %u that makes no sense", kind);
}

void receive_all(struct cluster *cluster, struct member *peer)
{
    struct codec body;
    uint8_t kind;

    /* Each note may lead to one of those, so this is what bounds them. */
    if (evbuffer_get_length(cluster->detained))
        return;
    for (unsigned room = engines_note_room(cluster->engines);
         room > ROOM_KEPT && channel_next(peer->channel, &kind, &body); room--) {
        peer->heard_ms = cluster->now_ms;
        read_frame(cluster, peer, kind, &body);
        if (body.failed)
            return;
    }
}
