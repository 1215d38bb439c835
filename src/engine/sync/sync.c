#include "sync.h"

#include "engine/conntrack/flow_life.h"
#include "engine/pipeline/timers.h"
#include "engine/setup/flow_import_export.h"
#include "engine/tcp/tcp.h"

/* How long a flow outlives its timeout, so that news of a last-moment packet can arrive. */
enum { GRACE_MS = 2000 };

/* Without a hop, each side's next packet takes the slow path. */
static void forget_hops(struct flow *flow)
{
    flow->hops[ORIGINAL] = flow->hops[REPLY] = 0;
}

void sync_doubt(struct engine *engine, struct flow *flow)
{
    share_of(engine, flow)->stale = 1 << ORIGINAL | 1 << REPLY;
    forget_hops(flow);
}

void sync_lose_holder(struct engine *engine, struct flow *flow)
{
    struct share *share = share_of(engine, flow);
    uint32_t untold = (uint32_t)engine->now_ms - share->known_ms;
    uint32_t latest = share->known_ms + RTE_MIN(untold, flow_timeout_ms(engine, flow) / 2);

    sync_doubt(engine, flow);
    if (flow_state_class(flow->state) == CLASS_ESTABLISHED && serial_after(latest, flow->seen_ms))
        flow->seen_ms = share->known_ms = latest;
}

void sync_watch_peers(struct engine *engine)
{
    struct session_sync *session_sync = engine->session_sync;
    uint64_t connected = MEMBERSHIP(engine, connected), gone = session_sync->connected & ~connected;

    session_sync->connected = connected;
    session_sync->lost = (engine->sweep_left ? session_sync->lost : 0) | gone;
    if (gone)
        flows_review(engine);
}

bool flow_is_frozen(const struct flow *flow)
{
    if (!flow_is_running(flow) || flow->flags & FLOW_DETACHED || flow->from_host)
        return false;
    return flow->protocol != IPPROTO_TCP ||
           (flow_both_marked(flow, MARK_SYN_ACKED) && !(flow->flags & FLOW_HEADER_DUE));
}

uint8_t flow_phase(const struct flow *flow)
{
    return flow->state << 3 | flow_both_marked(flow, MARK_FIN) << 2 |
           !!(flow->flags & FLOW_HEADER_DUE) << 1 | !!(flow->flags & FLOW_TOA_DUE);
}

struct note sync_describe(const struct engine *engine, const struct flow *flow, enum note_kind kind)
{
    const struct share *share = share_of(engine, flow);
    struct note note = {.kind = kind, .owner = share->owner, .unaware = share->unaware};

    flow_export(engine, flow, &note.flow);
    return note;
}

void sync_tell(struct engine *engine, struct flow *flow, enum note_kind kind)
{
    struct share *share = share_of(engine, flow);
    /* The control core knows which of them are connected; here it could be a moment behind. */
    uint64_t holders = sync_holders(engine, flow);

    /* More segments can come within this millisecond. */
    share->owes = flow->state == STATE_TCP_ESTABLISHED && flow->seen_ms == (uint32_t)engine->now_ms;
    share->known_ms = flow->seen_ms;
    share->phase = flow_phase(flow);
    if (!holders || flow->flags & FLOW_DETACHED)
        return;

    struct note note = sync_describe(engine, flow, kind);

    note.to = holders;
    engine->session_sync->counters.changes_lost += !sync_post(engine, &note);
}

void sync_begin(struct engine *engine, struct flow *flow)
{
    struct share *share = share_of(engine, flow);

    share->shared = true;
    share->unaware = !flow->imported && !MEMBERSHIP(engine, complete);
    share->known_ms = flow->seen_ms;
    share->phase = flow_phase(flow);
    flow_reschedule(engine, flow);
}

static bool is_news_due(const struct engine *engine, const struct flow *flow)
{
    const struct share *share = share_of(engine, flow);

    return share->phase != flow_phase(flow) ||
           serial_after(flow->seen_ms, share->known_ms + flow_timeout_ms(engine, flow) / 2);
}

void sync_notice(struct engine *engine, struct flow *flow)
{
    const struct share *share = share_of(engine, flow);

    if (!share->shared && flow_is_frozen(flow))
        sync_begin(engine, flow);
    else if (!share->shared || !flow_is_running(flow) || !is_news_due(engine, flow))
        return;
    sync_tell(engine, flow, NOTE_FLOW);
}

/*
 * The other direction may pass through another node. So a segment that goes on from this side's
 * last one is believed in what it acknowledges, and in that its sender has room to send it.
 */
static bool follow_segment(struct engine *engine, struct flow *flow, enum side side,
                           struct packet *packet, bool trusted)
{
    const struct tcp *tcp = packet_tcp(packet);
    enum side peer = side_other(side);
    uint32_t seq = ntohl(tcp->seq), ack = tcp_peer_ack(engine, flow, side, tcp);

    if (tcp_fits(flow, side, seq, ack))
        return true;
    /* Or a client could be sent what is left of an earlier connection from its port. */
    if (!tcp_may_belong(flow, side, seq, ack)) {
        share_of(engine, flow)->stale |= trusted ? 1 << flow_far_side(flow) : 0;
        return !peer_lookup_takes_misfit(engine, packet, flow);
    }
    if (!trusted && !serial_near(seq, flow->next[side], tcp_reach(flow, peer))) {
        flow->seen_ms = engine->now_ms;
        return !peer_lookup_takes_misfit(engine, packet, flow);
    }
    /* These may be the numbers of a later handshake, which this node has not seen. */
    if (side == ORIGINAL && flow->flags & FLOW_TOA)
        flow->flags |= FLOW_TOA_DUE;
    if (!tcp_seq_fits(flow, side, seq) && (trusted || serial_after(seq, flow->acked[side])))
        flow->acked[side] = flow->next[side] = seq;
    if (!tcp_fits(flow, side, seq, ack) && (trusted || serial_after(ack, flow->next[peer])))
        flow->acked[peer] = flow->next[peer] = ack;
    return true;
}

bool sync_relearn(struct engine *engine, struct flow *flow, enum side side, struct packet *packet)
{
    struct share *share = share_of(engine, flow);
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    bool trusted = share->stale & 1 << side;

    if (!share->shared || (packet->kind == KIND_TCP && packet_tcp(packet)->flags & TCP_SYN))
        return true;
    if (packet->kind == KIND_ICMP_ERROR)
        return tcp_owns_error(flow, side, packet) ||
               !peer_lookup_takes_misfit(engine, packet, flow);
    /* Nothing repeats a RST, so it must not be dropped for numbers that are out of date. */
    if (packet->kind == KIND_TCP && packet_tcp(packet)->flags & TCP_RST)
        return trusted || tcp_seq_fits(flow, side, ntohl(packet_tcp(packet)->seq)) ||
               !peer_lookup_takes_misfit(engine, packet, flow);
    share->carried = true;
    share->stale &= ~(1 << side);
    /* This node may reach the client through another router than the owner does. */
    if (trusted && side == ORIGINAL && flow->flags & FLOW_VIA_SENDER && !meta->loops) {
        flow->sender = packet_ethernet(packet)->src;
        flow->sender_port = meta->port;
        flow->hops[REPLY] = 0;
    }
    return packet->kind != KIND_TCP || !flow_both_marked(flow, MARK_SYN_ACKED) ||
           (flow->flags & FLOW_ONE_WAY && !trusted) ||
           follow_segment(engine, flow, side, packet, trusted);
}

static uint32_t untold_ms(const struct engine *engine, const struct flow *flow)
{
    return (uint32_t)engine->now_ms - share_of(engine, flow)->known_ms;
}

bool sync_renew(struct engine *engine, struct flow *flow)
{
    uint32_t timeout = flow_timeout_ms(engine, flow);

    if (sync_has_news(engine, flow) && untold_ms(engine, flow) >= timeout / 2)
        sync_tell(engine, flow, NOTE_FLOW);
    /* It has idled so long that the others must hear of its next packet at once. */
    if (untold_ms(engine, flow) >= timeout / 2)
        forget_hops(flow);
    return untold_ms(engine, flow) < (uint64_t)timeout + GRACE_MS;
}

/* Halfway, which bounds what a node's death can leave untold; then at the last. */
uint32_t sync_wait_ms(const struct engine *engine, const struct flow *flow)
{
    uint64_t timeout = flow_timeout_ms(engine, flow), untold = untold_ms(engine, flow);
    uint64_t due = untold < timeout / 2 ? timeout / 2
                   : untold < timeout   ? timeout
                                        : timeout + GRACE_MS;

    return due - RTE_MIN(due, untold);
}

bool sync_judges_idleness(const struct engine *engine, const struct flow *flow)
{
    return !flow_is_shared(engine, flow) ||
           (!flow_is_copy(engine, flow) && MEMBERSHIP(engine, complete));
}

bool sync_judges_fate(const struct engine *engine, const struct flow *flow)
{
    if (!flow_is_copy(engine, flow))
        return true;

    const struct share *share = share_of(engine, flow);

    return share->carried && !(MEMBERSHIP(engine, connected) & node_bit(share->owner));
}
