/* Follows a connection's state and numbers, and refuses segments that are not of it. */
#include "weir/net/tcp_options.h"

#include "client_address.h"
#include "engine/conntrack/flow_life.h"
#include "tcp.h"

enum { SYN_DATA_MAX = 16384 };
/* Without the handshake and its scales, each side is taken to have a window of 32 MiB. */
enum { PICKED_UP_SCALE = 9 };

struct tracked_segment {
    const struct tcp *tcp;
    uint32_t seq, end, ack;
    enum side side, peer;
    enum tcp_probe *probe;
};

enum flow_state tcp_state_from_seen(uint8_t original, uint8_t reply)
{
    uint8_t either = original | reply, both = original & reply;

    if (either & SEEN_RESET)
        return STATE_TCP_CLOSE;
    if (!(both & SEEN_SYN))
        return STATE_TCP_SYN_SENT;
    if (!(both & SEEN_SYN_ACKED))
        return STATE_TCP_SYN_RECEIVED;
    if (both & SEEN_FIN)
        return both & SEEN_FIN_ACKED ? STATE_TCP_TIME_WAIT : STATE_TCP_LAST_ACK;
    if (either & SEEN_FIN)
        return either & SEEN_FIN_ACKED ? STATE_TCP_CLOSE_WAIT : STATE_TCP_FIN_WAIT;
    return STATE_TCP_ESTABLISHED;
}

static bool has_data_in_flight(const struct flow *flow, enum side side)
{
    return flow->next[side] - flow->acked[side] > 1;
}

enum flow_state tcp_state_of(const struct flow *flow)
{
    enum flow_state state = tcp_state_from_seen(flow->seen[ORIGINAL], flow->seen[REPLY]);

    /* A closed flow may be evicted or reopened, which must not cost data that is to be resent. */
    if (state == STATE_TCP_LAST_ACK &&
        (has_data_in_flight(flow, ORIGINAL) || has_data_in_flight(flow, REPLY)))
        return STATE_TCP_CLOSE_WAIT;
    return state;
}

void tcp_update_state(struct worker_ctx *ctx, struct flow *flow)
{
    enum flow_state state = tcp_state_of(flow);

    flow->seen_ms = ctx->now_ms;
    if (state != flow->state)
        flow_set_state(ctx, flow, state);
}

uint8_t tcp_options_seen(const struct tcp_options *options)
{
    return (options->has_timestamp ? SEEN_TIMESTAMPS : 0) |
           (options->sack_permitted ? SEEN_SACK : 0);
}

static void learn_scale(struct flow *flow, enum side side, unsigned scale)
{
    if (side == ORIGINAL)
        flow->syn_scale = scale;
    flow_set_scale(flow, side, scale);
    /* Scaling is on only if both sides ask for it. */
    if (flow->seen[side_other(side)] & SEEN_SYN &&
        (scale == SCALE_NONE || flow_scale(flow, side_other(side)) == SCALE_NONE))
        flow->scales = 0;
}

/* A server's SYN-ACKs differ once it starts or stops using cookies. The client may get either. */
static void widen_scales(struct flow *flow, unsigned scale)
{
    if (scale == SCALE_NONE || flow->syn_scale == SCALE_NONE)
        return;
    flow_set_scale(flow, ORIGINAL, RTE_MAX(flow_scale(flow, ORIGINAL), (unsigned)flow->syn_scale));
    flow_set_scale(flow, REPLY, RTE_MAX(flow_scale(flow, REPLY), scale));
}

static void learn_syn(struct worker_ctx *ctx, struct flow *flow, const struct tracked_segment *seg)
{
    struct tcp_options options = tcp_options_read(seg->tcp);
    enum side side = seg->side;
    bool answers_again = side == REPLY && flow_seen_both_ways(flow, SEEN_SYN);

    if (answers_again)
        widen_scales(flow, options.scale);
    else
        learn_scale(flow, side, options.scale);
    /* With Fast Open, the server may have sent data since. */
    if (answers_again && seg->seq == flow->acked[REPLY])
        return;
    if (side == ORIGINAL)
        flow->isn = seg->seq;
    /* Until the server answers, weir may have to repeat the SYN. */
    if (!(flow->flags & (FLOW_PROXIED | FLOW_ONE_WAY)))
        flow->mss[ORIGINAL] = side == ORIGINAL ? options.mss : 0;
    if (side == REPLY && !answers_again)
        flow->tries = 0;
    flow->acked[side] = seg->seq;
    flow->next[side] = seg->end;
    flow->window[side] = 0;
    flow->ts_last[side] = options.tsval;
    flow->seen[side] = SEEN_SYN | tcp_options_seen(&options);
    if (side == ORIGINAL && unlikely(options.has_others || seg->tcp->flags & TCP_ECE))
        syn_options_keep(ctx, flow, seg->tcp);
}

__attribute__((flatten)) void tcp_track_first(struct worker_ctx *ctx, struct flow *flow,
                                              const struct tcp *syn, uint32_t size)
{
    uint32_t seq = ntohl(syn->seq);

    learn_syn(ctx, flow,
              &(struct tracked_segment){syn, seq, seq + size - tcp_header_size(syn) + 1,
                                        .side = ORIGINAL, .peer = REPLY});
}

void tcp_pick_up(struct flow *flow, const struct tcp *tcp)
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        flow->next[side] = flow->acked[side] = ntohl(side == ORIGINAL ? tcp->seq : tcp->ack);
        flow->seen[side] = SEEN_SYN | SEEN_SYN_ACKED;
        flow->window[side] = UINT16_MAX;
        flow_set_scale(flow, side, PICKED_UP_SCALE);
    }
}

bool tcp_was_picked_up(const struct flow *flow)
{
    return flow->protocol == IPPROTO_TCP && flow->id == ID_NONE && !flow->isn &&
           flow_scale(flow, ORIGINAL) == PICKED_UP_SCALE &&
           flow_scale(flow, REPLY) == PICKED_UP_SCALE;
}

/* Both ends have agreed on a new connection, so the SYN that came out of turn was real. */
static bool answers_late_syn(const struct flow *flow, const struct tracked_segment *seg)
{
    return flow->flags & FLOW_LATE_SYN && seg->side == REPLY && seg->tcp->flags & TCP_ACK &&
           seg->ack - flow->late_syn < SYN_DATA_MAX;
}

static void restart_from_late_syn(struct flow *flow, const struct tracked_segment *seg)
{
    flow->flags &= ~(FLOW_LATE_SYN | FLOW_PROXIED | FLOW_UNSCALED_BACKEND);
    flow->isn = flow->acked[ORIGINAL] = flow->late_syn - 1;
    flow->next[ORIGINAL] = seg->ack;
    flow->seen[ORIGINAL] =
        SEEN_SYN | (tcp_options_read(seg->tcp).has_timestamp ? SEEN_TIMESTAMPS : 0);
    flow->seen[REPLY] = 0;
    flow_set_scale(flow, ORIGINAL, flow->syn_scale);
}

/* Whether the segment acknowledges its peer's SYN, and nothing that was never sent. */
static bool acknowledges_peer(const struct flow *flow, const struct tracked_segment *seg)
{
    uint8_t seen = flow->seen[seg->peer];
    uint32_t first = flow->acked[seg->peer] + !(seen & SEEN_SYN_ACKED);

    return seg->tcp->flags & TCP_ACK && seen & SEEN_SYN &&
           serial_between(seg->ack, first, flow->next[seg->peer]);
}

static void track_syn(struct worker_ctx *ctx, struct flow *flow, const struct tracked_segment *seg)
{
    if (!(flow->seen[seg->side] & SEEN_SYN)) {
        learn_syn(ctx, flow, seg);
        if (seg->side == ORIGINAL && (flow->tw_reuse || client_address_applies(flow)))
            tcp_offset_for_reuse(ctx, flow);
    } else if (seg->side == ORIGINAL && seg->seq != flow->isn) {
        flow->flags |= FLOW_LATE_SYN;
        flow->late_syn = seg->seq + 1;
        flow->syn_scale = tcp_options_read(seg->tcp).scale;
        return;
    } else if (flow_state_class(flow->state) != CLASS_UNANSWERED) {
        return;
    }
    tcp_update_state(ctx, flow);
}

/*
 * The server may hold a connection on this tuple that was another client's. So until the handshake
 * is complete, the client gets nothing that is not of it. The kernel's own flows share no port.
 */
static enum drop refuse_during_handshake(const struct flow *flow, const struct tracked_segment *seg)
{
    if (flow->from_host)
        return DROP_NONE;
    /* In a cluster, the SYN-ACK may have passed through another node. */
    if (!acknowledges_peer(flow, seg) && !(flow->seen[REPLY] & SEEN_SYN))
        *seg->probe = PROBE_OLD_CONNECTION;
    return DROP_TCP_HANDSHAKE;
}

static enum drop track_odd_syn_ack(const struct flow *flow, const struct tracked_segment *seg)
{
    if (seg->side == ORIGINAL)
        return DROP_NONE;
    if (!flow_seen_both_ways(flow, SEEN_SYN_ACKED))
        return refuse_during_handshake(flow, seg);
    /* A repeat answers this connection's SYN. Any other is an earlier connection's. */
    if (seg->ack - flow->isn - 1 >= SYN_DATA_MAX)
        return DROP_TCP_OUT_OF_WINDOW;
    return client_address_is_second_cookie(flow, seg->seq, seg->ack) ? DROP_TCP_HANDSHAKE
                                                                     : DROP_NONE;
}

static enum drop track_syn_ack(struct worker_ctx *ctx, struct flow *flow,
                               const struct tracked_segment *seg)
{
    bool fits = !flow_seen_both_ways(flow, SEEN_SYN_ACKED) && acknowledges_peer(flow, seg);

    if (!fits && answers_late_syn(flow, seg))
        restart_from_late_syn(flow, seg);
    else if (!fits)
        return track_odd_syn_ack(flow, seg);
    /* The other nodes have the first answer's numbers, and would not guard a second cookie. */
    if (client_address_applies(flow) && flow_is_synced(ctx, flow) && flow->seen[REPLY] & SEEN_SYN &&
        seg->seq != flow->acked[REPLY])
        return DROP_TCP_HANDSHAKE;
    if (client_address_applies(flow))
        client_address_note_syn_ack(ctx, flow, seg->tcp);
    /* A server that uses cookies may answer a repeated SYN with another sequence number. */
    if (!(flow->seen[seg->side] & SEEN_SYN_ACKED))
        learn_syn(ctx, flow, seg);
    flow->acked[seg->peer] = seg->ack;
    flow->seen[seg->peer] |= SEEN_SYN_ACKED;
    tcp_update_state(ctx, flow);
    return DROP_NONE;
}

/*
 * For what seems to be of an earlier connection. A node that has taken the flow over may only be
 * behind, so it asks the receiver for its numbers. The sender's next try then fits, or its own RST.
 */
static enum drop refuse_unknown_peer(struct worker_ctx *ctx, struct flow *flow,
                                     const struct tracked_segment *seg, enum drop reason)
{
    if (flow_is_stale(ctx, flow, seg->peer))
        *seg->probe = PROBE_CHALLENGE + seg->peer;
    return reason;
}

/* The client has answered an earlier SYN-ACK than the one that the server keeps to. */
static bool rejects_odd_ack(const struct flow *flow, const struct tracked_segment *seg)
{
    return seg->side == REPLY && flow->state == STATE_TCP_SYN_RECEIVED &&
           !(flow->flags & FLOW_LATE_SYN) && !client_address_applies(flow) && flow->odd_ack &&
           seg->seq == flow->odd_ack;
}

/* A SYN is refused at number zero, which a client can make a copy's numbers fit. */
static bool refuses_another_syn(const struct flow *flow, const struct tracked_segment *seg)
{
    return !seg->seq && seg->tcp->flags & TCP_ACK && seg->side == flow_far_side(flow) &&
           !serial_near(seg->ack, flow->next[seg->peer], tcp_reach(flow, seg->side)) &&
           !answers_late_syn(flow, seg);
}

/*
 * RFC 5961: only a RST at a number that the receiver may expect next ends the flow. One elsewhere
 * in the window passes, and draws the challenge that a real sender answers exactly.
 */
static enum drop track_reset(struct worker_ctx *ctx, struct flow *flow,
                             const struct tracked_segment *seg)
{
    enum side side = seg->side;
    bool opening = !flow_seen_both_ways(flow, SEEN_SYN_ACKED);
    uint32_t first = flow->acked[side] - !!(flow->seen[side] & SEEN_FIN_ACKED);
    bool exact = flow->seen[side] & SEEN_SYN && serial_between(seg->seq, first, flow->next[side]);

    /* A backend with SYN cookies resets data that overtook a lost header, but takes the next. */
    if (side == REPLY && client_address_awaits_retry(flow) && !(seg->tcp->flags & TCP_ACK))
        return DROP_TCP_HANDSHAKE;
    if (!opening && refuses_another_syn(flow, seg))
        return refuse_unknown_peer(ctx, flow, seg, DROP_TCP_BAD_RESET);
    if (exact || (opening && acknowledges_peer(flow, seg)) || answers_late_syn(flow, seg)) {
        flow->seen[side] |= SEEN_RESET;
        tcp_update_state(ctx, flow);
        return DROP_NONE;
    }
    if (rejects_odd_ack(flow, seg))
        return DROP_NONE;
    /* The kernel clears by itself what the server has left of an old connection. */
    if (opening)
        return side == ORIGINAL && flow->from_host ? DROP_NONE : DROP_TCP_BAD_RESET;
    if (!tcp_may_belong(flow, side, seg->seq, seg->ack))
        return refuse_unknown_peer(ctx, flow, seg, DROP_TCP_BAD_RESET);
    /* Another node may have carried the side so far, and then only its peer can judge. */
    return flow_is_stale(ctx, flow, side) || tcp_seq_fits(flow, side, seg->seq)
               ? DROP_NONE
               : DROP_TCP_BAD_RESET;
}

static bool completes_handshake(struct flow *flow, const struct tracked_segment *seg)
{
    if (!flow_seen_both_ways(flow, SEEN_SYN))
        return false;
    if (!acknowledges_peer(flow, seg))
        return false;
    /* The client answered an earlier SYN-ACK than the one that was recorded last. */
    if (seg->side == REPLY && !tcp_seq_fits(flow, REPLY, seg->seq)) {
        flow->acked[REPLY] = flow->next[REPLY] = seg->seq;
        flow->seen[REPLY] |= SEEN_SYN_ACKED;
    }
    if (!tcp_seq_fits(flow, seg->side, seg->seq))
        return false;
    flow->seen[seg->peer] |= SEEN_SYN_ACKED;
    return true;
}

static void note_timestamp(struct flow *flow, const struct tracked_segment *seg)
{
    bool wanted = flow->state != STATE_TCP_ESTABLISHED || flow->flags & FLOW_HEADER_DUE ||
                  tcp_supplies_timestamps(flow);

    if (!wanted || !(flow->seen[seg->side] & SEEN_TIMESTAMPS))
        return;

    struct tcp_options options = tcp_options_read(seg->tcp);

    if (options.has_timestamp)
        flow->ts_last[seg->side] = options.tsval;
}

static enum drop track_misfit(struct worker_ctx *ctx, struct flow *flow,
                              const struct tracked_segment *seg)
{
    if (seg->side == REPLY && !flow_seen_both_ways(flow, SEEN_SYN_ACKED))
        return refuse_during_handshake(flow, seg);
    if (!tcp_may_belong(flow, seg->side, seg->seq, seg->ack))
        return refuse_unknown_peer(ctx, flow, seg, DROP_TCP_OUT_OF_WINDOW);
    if (seg->side == REPLY)
        return DROP_NONE;
    /* It could complete a handshake of the backend's that weir has not introduced. */
    if (client_address_applies(flow))
        return flow->flags & (FLOW_HEADER_DUE | FLOW_TOA_DUE)
                   ? DROP_TCP_HANDSHAKE
                   : refuse_unknown_peer(ctx, flow, seg, DROP_TCP_OUT_OF_WINDOW);
    if (flow_seen_both_ways(flow, SEEN_SYN_ACKED))
        return DROP_NONE;
    if (!serial_near(seg->end, flow->isn, WINDOW_SLACK))
        return DROP_TCP_HANDSHAKE;
    /* The client may answer an earlier SYN-ACK. The server will show that by acknowledging this. */
    if (seg->seq != flow->next[ORIGINAL])
        return DROP_NONE;
    flow->next[ORIGINAL] = seg->end;
    if (!(flow->flags & FLOW_LATE_SYN))
        flow->odd_ack = seg->ack;
    return DROP_NONE;
}

/*
 * A repeat that was queued before the last ACK left needs no answer. The answer would come after
 * the socket has gone, and make the next one on that port repeat its SYN.
 */
static bool crossed_last_ack(const struct worker_ctx *ctx, const struct flow *flow)
{
    return !flow->repeated_close && flow_idle_ms(ctx, flow) < ctx->tcp->backlog_ms;
}

static enum drop track_segment(struct worker_ctx *ctx, struct flow *flow,
                               const struct tracked_segment *seg)
{
    uint8_t *seen = &flow->seen[seg->side], *peer_seen = &flow->seen[seg->peer];
    bool was_closed = flow->state == STATE_TCP_TIME_WAIT;

    if (was_closed && crossed_last_ack(ctx, flow))
        return DROP_TCP_DUPLICATE;
    if (seg->side == ORIGINAL && !flow_seen_both_ways(flow, SEEN_SYN))
        return DROP_TCP_HANDSHAKE;
    if (flow_seen_both_ways(flow, SEEN_SYN_ACKED) ? !tcp_fits(flow, seg->side, seg->seq, seg->ack)
                                                  : !completes_handshake(flow, seg))
        return track_misfit(ctx, flow, seg);
    tcp_advance(flow, seg->side, seg->end, seg->ack, ntohs(seg->tcp->window));
    /* A side that goes on beyond its RST did not send it. But an introduction stays lapsed. */
    if (*seen & SEEN_RESET && seg->end == flow->next[seg->side] && seg->end != seg->seq &&
        !client_address_applies(flow))
        *seen &= ~SEEN_RESET;
    if (seg->tcp->flags & TCP_FIN && seg->end == flow->next[seg->side])
        *seen |= SEEN_FIN;
    if (*peer_seen & SEEN_FIN && seg->ack == flow->next[seg->peer])
        *peer_seen |= SEEN_FIN_ACKED;
    if (seg->side == REPLY && flow->flags & (FLOW_HEADER_DUE | FLOW_TOA_DUE))
        client_address_note_reply(flow, ntohl(seg->tcp->ack), seg->end != seg->seq);
    if (seg->side == ORIGINAL && client_address_applies(flow))
        client_address_note_segment(ctx, flow, seg->seq, seg->ack);
    tcp_update_state(ctx, flow);
    if (flow->state == STATE_TCP_TIME_WAIT)
        flow->repeated_close = was_closed;
    note_timestamp(flow, seg);
    return DROP_NONE;
}

/* What the backend did is inferred from what the client acknowledges. */
static void track_one_way(struct worker_ctx *ctx, struct flow *flow,
                          const struct tracked_segment *seg)
{
    uint8_t flags = seg->tcp->flags, seen = 0;
    bool established = flow_seen_both_ways(flow, SEEN_SYN_ACKED);

    /* The client goes on from a later SYN, so the backend has taken that for a new connection. */
    if (flow->flags & FLOW_LATE_SYN && flags == TCP_ACK && seg->seq == flow->late_syn &&
        !tcp_is_near(seg->ack, flow->next[REPLY])) {
        flow->flags &= ~FLOW_LATE_SYN;
        flow->next[ORIGINAL] = seg->seq;
        established = false;
    }
    if (flags & TCP_SYN && established) {
        flow->flags |= FLOW_LATE_SYN;
        flow->late_syn = seg->seq + 1;
    } else if (flags & TCP_SYN) {
        learn_syn(ctx, flow, seg);
    } else if (flags & TCP_RST) {
        seen = serial_between(seg->seq, flow->next[ORIGINAL] - 1, flow->next[ORIGINAL]) ? SEEN_RESET
                                                                                        : 0;
    } else if (tcp_is_near(seg->seq, flow->next[ORIGINAL]) &&
               (!established || tcp_is_near(seg->ack, flow->next[REPLY]))) {
        if (!established)
            flow->acked[REPLY] = seg->ack;
        tcp_advance_one_way(flow, seg->end, seg->ack);
        seen = SEEN_SYN | SEEN_SYN_ACKED | (flags & TCP_FIN ? SEEN_FIN | SEEN_FIN_ACKED : 0);
    }
    flow->seen[ORIGINAL] |= seen;
    flow->seen[REPLY] |= seen;
    tcp_update_state(ctx, flow);
}

bool tcp_owns_error(const struct flow *flow, enum side side, const struct packet *error)
{
    enum side sender = side_other(side);
    struct packet quote;

    if (flow->protocol != IPPROTO_TCP || side != flow_far_side(flow))
        return true;
    return !packet_quote(error, &quote) &&
           tcp_seq_fits(flow, sender,
                        ntohl(packet_tcp(&quote)->seq) - tcp_seq_offset(flow, sender));
}

enum drop tcp_track(struct worker_ctx *ctx, struct flow *flow, enum side side,
                    const struct packet *packet, enum tcp_probe *probe)
{
    const struct tcp *tcp = packet_tcp(packet);
    struct tracked_segment seg = {.probe = probe,
                                  .tcp = tcp,
                                  .seq = ntohl(tcp->seq),
                                  .ack = tcp_peer_ack(ctx, flow, side, tcp),
                                  .side = side,
                                  .peer = side_other(side)};

    seg.end = seg.seq + packet_tcp_data_size(packet) + !!(tcp->flags & (TCP_SYN | TCP_FIN));
    if (tcp->flags & TCP_SYN && side == ORIGINAL && client_address_applies(flow)) {
        if (!client_address_admits_syn(ctx, flow, packet, probe))
            return DROP_TCP_HANDSHAKE;
        seg.end = seg.seq + 1;
    } else if (side == ORIGINAL && !(tcp->flags & TCP_RST) &&
               client_address_is_intruded(flow, packet)) {
        return DROP_TCP_HANDSHAKE;
    }
    if (flow->flags & FLOW_ONE_WAY)
        track_one_way(ctx, flow, &seg);
    else if (tcp->flags & TCP_RST)
        return track_reset(ctx, flow, &seg);
    else if (!(tcp->flags & TCP_SYN))
        return track_segment(ctx, flow, &seg);
    else if (tcp->flags & TCP_ACK)
        return track_syn_ack(ctx, flow, &seg);
    else
        track_syn(ctx, flow, &seg);
    return DROP_NONE;
}
