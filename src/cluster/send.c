/* From the workers to the peers. */
#include "weir/base/log.h"

#include "state.h"

enum { PING_INTERVAL_MS = 100, BATCH = 64, BATCHES_A_TICK = 128 };

static bool has_room(const struct member *peer)
{
    return channel_backlog(peer->channel) < BACKLOG_MAX;
}

void send_signal(struct member *peer, enum frame_kind kind)
{
    channel_begin(peer->channel, kind);
    channel_end(peer->channel);
}

void send_ping(struct member *peer, enum frame_kind kind, struct ping ping)
{
    if (!has_room(peer))
        return;
    ping_code(channel_begin(peer->channel, kind), &ping);
    channel_end(peer->channel);
}

static void fall_behind(struct member *peer)
{
    struct session *session = peer->session;

    if (!session->resend.due)
        log_warning("peer %s has missed changes, and will be sent everything again", peer->name);
    peer->overflows += !session->resend.due;
    session->resend.due = true;
}

static void send_note(struct cluster *cluster, struct member *peer, struct note *note)
{
    if (!peer->session)
        return;
    if (!has_room(peer)) {
        fall_behind(peer);
        return;
    }
    names_introduce(cluster, peer, note);
    note_code(channel_begin(peer->channel, FRAME_FLOW + note->kind), note);
    channel_end(peer->channel);
    peer->sent += note_has_flow(note);
}

static void take_page(struct cluster *cluster, const struct note *note)
{
    struct session *session = cluster->members[note->from].session;

    if (session && session->resend.page.serial == note->page.serial) {
        session->resend.page = note->page;
        session->resend.awaited = false;
    }
}

static void route(struct cluster *cluster, struct note *note)
{
    if (serial_after(cluster->oldest_ms, note->at_ms))
        cluster->oldest_ms = note->at_ms;
    if (note->kind == NOTE_PAGE)
        take_page(cluster, note);
    else if (note->to == node_bit(NODE_SELF))
        evbuffer_add(cluster->detained, note, sizeof(*note));
    else
        for (uint64_t to = note->to; to; to &= to - 1)
            send_note(cluster, &cluster->members[__builtin_ctzll(to)], note);
}

static void empty_worker(struct cluster *cluster, struct engine *engine)
{
    struct note notes[BATCH];

    for (unsigned batches = 0, count = BATCH; batches < BATCHES_A_TICK && count == BATCH;
         batches++) {
        count = engine_take_notes(engine, notes, BATCH);
        for (unsigned i = 0; i < count; i++)
            route(cluster, &notes[i]);
    }
}

static void pass_between_workers(struct cluster *cluster)
{
    struct note note;

    while (evbuffer_copyout(cluster->detained, &note, sizeof(note)) > 0 &&
           engine_put_note(engines_at(cluster->engines, note.worker), &note))
        evbuffer_drain(cluster->detained, sizeof(note));
}

/* A backup that has run since before this node stopped knows which restored flows have ended. */
static bool judges_restored(const struct cluster *cluster, const struct member *peer)
{
    return cluster->backed_up_ms && peer->session->has_own &&
           cluster->members[NODE_SELF].backup == peer->node;
}

/* A peer that has its own flows lacks at most those that went on here while it heard nothing. */
static struct page first_page(struct cluster *cluster, const struct member *peer)
{
    struct page page = {.carried = node_bit(peer->node),
                        .owners = peer->session->has_own ? 0 : node_bit(peer->node),
                        .serial = ++cluster->page_serial,
                        .returned_before_ms = cluster->backed_up_ms,
                        .prunes = judges_restored(cluster, peer),
                        .with_clients = peer->backup == NODE_SELF ||
                                        cluster->members[NODE_SELF].backup == peer->node};

    for (unsigned node = 0; node < cluster->member_count; node++)
        if (node != peer->node && cluster->members[node].backup == peer->node)
            page.owners |= node_bit(node);
    return page;
}

static void resend_some(struct cluster *cluster, struct member *peer)
{
    struct resend *resend = &peer->session->resend;

    if (resend->awaited || channel_backlog(peer->channel) > BACKLOG_LOW ||
        (judges_restored(cluster, peer) && !peer->ever_caught_up))
        return;
    if (resend->running && resend->page.done &&
        ++resend->worker == engines_count(cluster->engines)) {
        resend->running = false;
        send_signal(peer, FRAME_RESENT);
    } else if (resend->running && resend->page.done) {
        resend->page = first_page(cluster, peer);
    } else if (!resend->running && resend->due) {
        *resend = (struct resend){.running = true, .page = first_page(cluster, peer)};
        send_signal(peer, FRAME_RESENDING);
    }
    resend->awaited =
        resend->running &&
        engine_put_note(
            engines_at(cluster->engines, resend->worker),
            &(struct note){.kind = NOTE_PAGE, .from = peer->node, .page = resend->page});
}

void send_all(struct cluster *cluster)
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
            send_ping(peer, FRAME_PING,
                      (struct ping){cluster->oldest_ms, cluster->in_sync, cluster->faults});
        }
        channel_flush(peer->channel);
    }
    cluster->changes_lost = lost;
}
