/* When the other nodes are told of a flow, and how a flow that has run elsewhere is picked up. */
#include "sync.h"

#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "engine/nat/nat_ref.h"
#include "engine/setup/flow_import_export.h"
#include "engine/setup/revalidate.h"
#include "engine/tcp/tcp.h"

void sync_mark_stale(struct worker_ctx *ctx, struct flow *flow)
{
    sync_state_of(ctx, flow)->stale = 1 << ORIGINAL | 1 << REPLY;
    flow_forget_hops(flow);
}

/* The flow is taken to have been used as late as the lost peer could have left that untold. */
static void lose_peer(struct worker_ctx *ctx, struct flow *flow)
{
    struct sync_state *sync = sync_state_of(ctx, flow);
    uint32_t latest =
        sync->known_ms + RTE_MIN(untold_ms(ctx, flow), flow_timeout_ms(ctx, flow) / 2);

    sync_mark_stale(ctx, flow);
    if (flow_state_class(flow->state) == CLASS_ESTABLISHED && serial_after(latest, flow->seen_ms))
        flow->seen_ms = latest;
}

void sync_revive(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow->ref_state != REF_IDLE || !flow_is_running(flow))
        return;
    nat_ref_update(ctx, flow);
    flow_reschedule(ctx, flow);
}

/* While a peer is quiet, every moment counts as a move. */
static bool has_moved_out_of_sight(struct worker_ctx *ctx, uint64_t changed_ms)
{
    enum { GAP_MS = 1000 };
    uint64_t *doubted_ms = &ctx->session_sync->doubted_ms;

    if (changed_ms == *doubted_ms || ctx->now_ms < *doubted_ms + GAP_MS)
        return false;
    *doubted_ms = changed_ms;
    return !MEMBERSHIP(ctx, complete);
}

void sync_watch_peers(struct worker_ctx *ctx)
{
    struct session_sync *session_sync = ctx->session_sync;
    uint64_t released = placement_lags(ctx) ? 0 : PLACEMENT(ctx, released);
    uint32_t losses = MEMBERSHIP(ctx, losses);
    uint64_t changed_ms = MEMBERSHIP(ctx, changed_ms);
    bool lost = losses != session_sync->losses;
    bool doubts = has_moved_out_of_sight(ctx, changed_ms);
    /* Flows that have looked idle since the last move may have been busy on another node. */
    bool moved =
        changed_ms >= session_sync->changed_ms + QUERY_IDLE_MS && ctx->snapshot->nat_rule_count;

    session_sync->has_lost = lost || (session_sync->has_lost && ctx->review->left);
    session_sync->has_doubt = doubts || (session_sync->has_doubt && ctx->review->left);
    if (lost || doubts || moved || released & ~session_sync->released)
        flows_review(ctx);
    session_sync->changed_ms = changed_ms;
    session_sync->losses = losses;
    session_sync->released = released;
}

bool sync_review(struct worker_ctx *ctx, struct flow *flow)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);
    uint64_t needs = node_bit(sync->owner) | node_bit(flow_home(ctx, flow));

    if (!sync->carried && !(needs & ~ctx->session_sync->released)) {
        flow_end(ctx, flow);
        return false;
    }
    /* Any peer may have carried it, and nobody can ask that one how far. */
    if (ctx->session_sync->has_lost)
        lose_peer(ctx, flow);
    else if (ctx->session_sync->has_doubt)
        sync_mark_stale(ctx, flow);
    sync_revive(ctx, flow);
    return true;
}

void sync_take_over(struct worker_ctx *ctx)
{
    ctx->session_sync->has_lost = true;
    flows_review(ctx);
}

bool flow_is_syncable(const struct flow *flow)
{
    if (!flow_is_running(flow) || flow->flags & FLOW_DETACHED || flow->from_host)
        return false;
    return flow->protocol != IPPROTO_TCP ||
           (flow_seen_both_ways(flow, SEEN_SYN_ACKED) && !(flow->flags & FLOW_HEADER_DUE));
}

uint8_t flow_phase(const struct flow *flow)
{
    return flow->state << 3 | flow_seen_both_ways(flow, SEEN_FIN) << 2 |
           !!(flow->flags & FLOW_HEADER_DUE) << 1 | !!(flow->flags & FLOW_TOA_DUE);
}

struct sync_message sync_describe(const struct worker_ctx *ctx, const struct flow *flow,
                                  enum sync_kind kind)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);
    struct sync_message message = {.kind = kind,
                                   .owner = sync->owner,
                                   .unsynced = sync->unsynced,
                                   .unused = !sync->carried,
                                   .suspect = flow_is_suspect(ctx, flow)};

    flow_export(ctx, flow, &message.flow);
    return message;
}

/* Then any node may have it, whoever this one takes for its holders. */
static bool may_have_strayed(const struct worker_ctx *ctx, const struct flow *flow)
{
    uint32_t age_ms = (uint32_t)ctx->now_ms - flow->created_ms;

    return sync_state_of(ctx, flow)->carrier != NODE_SELF ||
           MEMBERSHIP(ctx, changed_ms) + age_ms >= ctx->now_ms;
}

uint64_t sync_audience(const struct worker_ctx *ctx, const struct flow *flow, enum sync_kind kind)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);
    uint64_t nodes =
        sync_replicas(ctx, sync->owner, flow_home(ctx, flow)) | node_bit(sync->carrier);
    bool ends = kind == SYNC_END || flow_state_class(flow->state) == CLASS_CLOSED;

    /* A stray copy would go on counting. */
    if (ends && may_have_strayed(ctx, flow))
        nodes |= MEMBERSHIP(ctx, connected);
    if (placement_lags(ctx))
        nodes |= MEMBERSHIP(ctx, connected);
    return nodes & ~node_bit(NODE_SELF);
}

void sync_tell(struct worker_ctx *ctx, struct flow *flow, enum sync_kind kind)
{
    struct sync_state *sync = sync_state_of(ctx, flow);
    uint64_t holders = sync_audience(ctx, flow, kind);

    /* More segments can come within this millisecond. */
    sync->dirty = flow->state == STATE_TCP_ESTABLISHED && flow->seen_ms == (uint32_t)ctx->now_ms;
    sync->known_ms = flow->seen_ms;
    sync->phase = flow_phase(flow);
    if (!holders || (flow->flags & FLOW_DETACHED && kind != SYNC_END))
        return;

    struct sync_message message = sync_describe(ctx, flow, kind);

    message.to = holders;
    ctx->session_sync->counters.changes_lost += !sync_enqueue(ctx, &message);
}

bool sync_tell_overdue(struct worker_ctx *ctx, struct flow *flow)
{
    if (!sync_has_news(ctx, flow) || untold_ms(ctx, flow) < flow_timeout_ms(ctx, flow) / 2)
        return false;
    sync_tell(ctx, flow, SYNC_FLOW);
    return true;
}

void sync_begin(struct worker_ctx *ctx, struct flow *flow)
{
    struct sync_state *sync = sync_state_of(ctx, flow);

    /* While this node was down, another may have carried it and then died. */
    if (flow->imported)
        sync_mark_stale(ctx, flow);
    else
        sync_note_use(ctx, homes_of(ctx, flow->id));
    sync->synced = true;
    sync->unsynced = !flow->imported && (sync->unsynced || !MEMBERSHIP(ctx, complete));
    sync->known_ms = flow->seen_ms;
    sync->phase = flow_phase(flow);
    flow_reschedule(ctx, flow);
}

static bool is_news_due(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);

    return sync->phase != flow_phase(flow) ||
           serial_after(flow->seen_ms, sync->known_ms + flow_timeout_ms(ctx, flow) / 2);
}

void sync_after_packet(struct worker_ctx *ctx, struct flow *flow)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);

    if (!sync->synced && flow_is_syncable(flow))
        sync_begin(ctx, flow);
    else if (!sync->synced || !flow_is_running(flow) || !is_news_due(ctx, flow))
        return;
    sync_tell(ctx, flow, SYNC_FLOW);
}

/*
 * False if the segment waits for the peers' numbers. If the one that has them cannot be asked, the
 * segment's receiver is believed instead, which a blind sender cannot speak for.
 */
static bool pass_misfit(struct worker_ctx *ctx, struct flow *flow, enum side side,
                        struct packet *packet)
{
    if (peer_lookup_takes_misfit(ctx, packet, flow))
        return false;
    if (!MEMBERSHIP(ctx, complete)) {
        sync_state_of(ctx, flow)->stale |= 1 << side_other(side);
        flow_forget_hops(flow);
    }
    return true;
}

/*
 * The other direction may pass through another node. So a segment that goes on from this side's
 * last one is believed in what it acknowledges, and in that its sender has room to send it.
 */
static bool follow_segment(struct worker_ctx *ctx, struct flow *flow, enum side side,
                           struct packet *packet, bool trusted)
{
    const struct tcp *tcp = packet_tcp(packet);
    enum side peer = side_other(side);
    uint32_t seq = ntohl(tcp->seq), ack = tcp_peer_ack(ctx, flow, side, tcp);

    if (tcp_fits(flow, side, seq, ack))
        return true;
    /* Or a client could be sent what is left of an earlier connection from its port. */
    if (!tcp_may_belong(flow, side, seq, ack)) {
        sync_state_of(ctx, flow)->stale |= trusted ? 1 << flow_far_side(flow) : 0;
        return pass_misfit(ctx, flow, side, packet);
    }
    if (!trusted && !serial_near(seq, flow->next[side], tcp_reach(flow, peer))) {
        flow->seen_ms = ctx->now_ms;
        return pass_misfit(ctx, flow, side, packet);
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

/* The handshake may have been completed on another node, with this flow's SYN or with a repeat. */
static bool is_past_handshake(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                              const struct packet *packet)
{
    if (packet->kind != KIND_TCP || flow_seen_both_ways(flow, SEEN_SYN_ACKED) ||
        flow->state == STATE_TCP_CONNECTING || flow->flags & FLOW_ONE_WAY || flow->from_host)
        return false;

    const struct tcp *tcp = packet_tcp(packet);
    enum side peer = side_other(side);

    return (tcp->flags & (TCP_SYN | TCP_RST | TCP_ACK)) == TCP_ACK &&
           !(flow_seen_both_ways(flow, SEEN_SYN) &&
             serial_between(tcp_peer_ack(ctx, flow, side, tcp), flow->acked[peer],
                            flow->next[peer]));
}

/*
 * A cookie may have opened this flow here and its twin on another node. If the client has gone on
 * with that one, believing it would make this one look like the true one.
 */
static bool may_be_for_twin(const struct worker_ctx *ctx, const struct flow *flow,
                            const struct packet *packet)
{
    return flow->flags & FLOW_PROXIED && packet->kind == KIND_TCP &&
           flow->acked[ORIGINAL] == flow->isn + 1 &&
           ntohl(packet_tcp(packet)->seq) != flow->acked[ORIGINAL] && !role_is_elected(ctx) &&
           (MEMBERSHIP(ctx, complete) || !flow_is_copy(ctx, flow));
}

bool sync_relearn(struct worker_ctx *ctx, struct flow *flow, enum side side, struct packet *packet)
{
    struct sync_state *sync = sync_state_of(ctx, flow);
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    bool trusted = sync->stale & 1 << side;

    if (flow_is_suspect(ctx, flow) && hold_back_takes_suspect(ctx, flow, packet))
        return false;
    if (is_past_handshake(ctx, flow, side, packet) && peer_lookup_takes_misfit(ctx, packet, flow))
        return false;
    if (!sync->synced || (packet->kind == KIND_TCP && packet_tcp(packet)->flags & TCP_SYN))
        return true;
    if (packet->kind == KIND_ICMP_ERROR)
        return tcp_owns_error(flow, side, packet) || !peer_lookup_takes_misfit(ctx, packet, flow);
    /* Nothing repeats a RST, so it must not be dropped for numbers that are out of date. */
    if (packet->kind == KIND_TCP && packet_tcp(packet)->flags & TCP_RST)
        return trusted || tcp_seq_fits(flow, side, ntohl(packet_tcp(packet)->seq)) ||
               !peer_lookup_takes_misfit(ctx, packet, flow);
    if (trusted && side == ORIGINAL && may_be_for_twin(ctx, flow, packet) &&
        peer_lookup_takes_misfit(ctx, packet, flow))
        return false;
    sync->carried = true;
    sync->stale &= ~(1 << side);
    /* This node may reach the client through another router than the owner does. */
    if (trusted && side == ORIGINAL && flow->flags & FLOW_VIA_SENDER && !meta->loops)
        flow_move_sender(flow, packet);
    return packet->kind != KIND_TCP || !flow_seen_both_ways(flow, SEEN_SYN_ACKED) ||
           (flow->flags & FLOW_ONE_WAY && !trusted) ||
           follow_segment(ctx, flow, side, packet, trusted);
}

/* Its carrier may take another node for its owner, and tell this one nothing unasked. */
static void ask_before_reset(struct worker_ctx *ctx, const struct flow *flow)
{
    if (flow->protocol != IPPROTO_TCP || flow_state_class(flow->state) == CLASS_CLOSED ||
        !ctx_target(ctx, flow->id)->reset_on_timeout || !sync_judges_idleness(ctx, flow) ||
        !may_have_strayed(ctx, flow) || !MEMBERSHIP(ctx, connected))
        return;
    sync_enqueue(ctx, &(struct sync_message){.kind = SYNC_LOOKUP,
                                             .to = MEMBERSHIP(ctx, connected),
                                             .tuple = ctx_tuple(ctx, flow, ORIGINAL)});
}

bool sync_renew(struct worker_ctx *ctx, struct flow *flow)
{
    uint32_t timeout = flow_timeout_ms(ctx, flow);

    sync_tell_overdue(ctx, flow);
    /* It has idled so long that the others must hear of its next packet at once. */
    if (untold_ms(ctx, flow) >= timeout / 2)
        flow_forget_hops(flow);
    if (untold_ms(ctx, flow) >= (uint64_t)timeout + SYNC_GRACE_MS)
        return false;
    if (untold_ms(ctx, flow) >= timeout)
        ask_before_reset(ctx, flow);
    return true;
}
