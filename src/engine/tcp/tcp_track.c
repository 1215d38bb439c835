/* Follows a connection's state and numbers, and refuses segments that are not of it. */
#include "weir/net/tcp_options.h"

#include "client_address.h"
#include "engine/conntrack/flow_life.h"
#include "tcp.h"

enum { SYN_DATA_MAX = 16384 };

struct seen {
    const struct tcp *tcp;
    uint32_t seq, end, ack;
    enum side side, peer;
    enum tcp_probe *probe;
};

enum flow_state tcp_state_from_marks(uint8_t original, uint8_t reply)
{
    uint8_t either = original | reply, both = original & reply;

    if (either & MARK_RESET)
        return STATE_TCP_CLOSE;
    if (!(both & MARK_SYN))
        return STATE_TCP_SYN_SENT;
    if (!(both & MARK_SYN_ACKED))
        return STATE_TCP_SYN_RECEIVED;
    if (both & MARK_FIN)
        return both & MARK_FIN_ACKED ? STATE_TCP_TIME_WAIT : STATE_TCP_LAST_ACK;
    if (either & MARK_FIN)
        return either & MARK_FIN_ACKED ? STATE_TCP_CLOSE_WAIT : STATE_TCP_FIN_WAIT;
    return STATE_TCP_ESTABLISHED;
}

static bool has_data_in_flight(const struct flow *flow, enum side side)
{
    return flow->next[side] - flow->acked[side] > 1;
}

enum flow_state tcp_state_of(const struct flow *flow)
{
    enum flow_state state = tcp_state_from_marks(flow->marks[ORIGINAL], flow->marks[REPLY]);

    /* A closed flow may be evicted or reopened, which must not cost data that is to be resent. */
    if (state == STATE_TCP_LAST_ACK &&
        (has_data_in_flight(flow, ORIGINAL) || has_data_in_flight(flow, REPLY)))
        return STATE_TCP_CLOSE_WAIT;
    return state;
}

void tcp_settle_state(struct worker_ctx *ctx, struct flow *flow)
{
    enum flow_state state = tcp_state_of(flow);

    flow->seen_ms = ctx->now_ms;
    if (state != flow->state)
        flow_set_state(ctx, flow, state);
}

uint8_t tcp_option_marks(const struct tcp_options *options)
{
    return (options->has_timestamp ? MARK_TIMESTAMPS : 0) |
           (options->sack_permitted ? MARK_SACK : 0);
}

static void learn_scale(struct flow *flow, enum side side, unsigned scale)
{
    if (side == ORIGINAL)
        flow->syn_scale = scale;
    flow_set_scale(flow, side, scale);
    /* Scaling is on only if both sides ask for it. */
    if (flow->marks[side_other(side)] & MARK_SYN &&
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

static void learn_syn(struct flow *flow, const struct seen *seen)
{
    struct tcp_options options = tcp_options_read(seen->tcp);
    enum side side = seen->side;
    bool answers_again = side == REPLY && flow_both_marked(flow, MARK_SYN);

    if (answers_again)
        widen_scales(flow, options.scale);
    else
        learn_scale(flow, side, options.scale);
    /* With Fast Open, the server may have sent data since. */
    if (answers_again && seen->seq == flow->acked[REPLY])
        return;
    if (side == ORIGINAL)
        flow->isn = seen->seq;
    /* Until the server answers, weir may have to repeat the SYN. */
    if (!(flow->flags & (FLOW_PROXIED | FLOW_ONE_WAY)))
        flow->mss[ORIGINAL] = side == ORIGINAL ? options.mss : 0;
    if (side == REPLY && !answers_again)
        flow->tries = 0;
    flow->acked[side] = seen->seq;
    flow->next[side] = seen->end;
    flow->window[side] = 0;
    flow->ts_last[side] = options.tsval;
    flow->marks[side] = MARK_SYN | tcp_option_marks(&options);
}

/* Both ends have agreed on a new connection, so the SYN that came out of turn was real. */
static bool answers_late_syn(const struct flow *flow, const struct seen *seen)
{
    return flow->flags & FLOW_LATE_SYN && seen->side == REPLY && seen->tcp->flags & TCP_ACK &&
           seen->ack - flow->late_syn < SYN_DATA_MAX;
}

static void restart_from_late_syn(struct flow *flow, const struct seen *seen)
{
    flow->flags &= ~(FLOW_LATE_SYN | FLOW_PROXIED | FLOW_UNSCALED_BACKEND);
    flow->isn = flow->acked[ORIGINAL] = flow->late_syn - 1;
    flow->next[ORIGINAL] = seen->ack;
    flow->marks[ORIGINAL] =
        MARK_SYN | (tcp_options_read(seen->tcp).has_timestamp ? MARK_TIMESTAMPS : 0);
    flow->marks[REPLY] = 0;
    flow_set_scale(flow, ORIGINAL, flow->syn_scale);
}

/* Whether the segment acknowledges its peer's SYN, and nothing that was never sent. */
static bool acknowledges_peer(const struct flow *flow, const struct seen *seen)
{
    uint8_t marks = flow->marks[seen->peer];
    uint32_t first = flow->acked[seen->peer] + !(marks & MARK_SYN_ACKED);

    return seen->tcp->flags & TCP_ACK && marks & MARK_SYN &&
           serial_between(seen->ack, first, flow->next[seen->peer]);
}

static void track_syn(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    if (!(flow->marks[seen->side] & MARK_SYN)) {
        learn_syn(flow, seen);
        if (seen->side == ORIGINAL)
            tcp_rebase(ctx, flow);
    } else if (seen->side == ORIGINAL && seen->seq != flow->isn) {
        flow->flags |= FLOW_LATE_SYN;
        flow->late_syn = seen->seq + 1;
        flow->syn_scale = tcp_options_read(seen->tcp).scale;
        return;
    } else if (flow_state_class(flow->state) != CLASS_UNANSWERED) {
        return;
    }
    tcp_settle_state(ctx, flow);
}

/*
 * The server may hold a connection on this tuple that was another client's. So until the handshake
 * is complete, the client gets nothing that is not of it. The kernel's own flows share no port.
 */
static enum drop refuse_during_handshake(const struct flow *flow, const struct seen *seen)
{
    if (flow->from_host)
        return DROP_NONE;
    /* In a cluster, the SYN-ACK may have passed through another node. */
    if (!acknowledges_peer(flow, seen) && !(flow->marks[REPLY] & MARK_SYN))
        *seen->probe = PROBE_OLD_CONNECTION;
    return DROP_TCP_HANDSHAKE;
}

static enum drop track_odd_syn_ack(const struct flow *flow, const struct seen *seen)
{
    if (seen->side == ORIGINAL)
        return DROP_NONE;
    if (!flow_both_marked(flow, MARK_SYN_ACKED))
        return refuse_during_handshake(flow, seen);
    /* A repeat answers this connection's SYN. Any other is an earlier connection's. */
    if (seen->ack - flow->isn - 1 >= SYN_DATA_MAX)
        return DROP_TCP_OUT_OF_WINDOW;
    return client_address_is_second_cookie(flow, seen->seq, seen->ack) ? DROP_TCP_HANDSHAKE
                                                                       : DROP_NONE;
}

static enum drop track_syn_ack(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    bool fits = !flow_both_marked(flow, MARK_SYN_ACKED) && acknowledges_peer(flow, seen);

    if (!fits && answers_late_syn(flow, seen))
        restart_from_late_syn(flow, seen);
    else if (!fits)
        return track_odd_syn_ack(flow, seen);
    /* The other nodes have the first answer's numbers, and would not guard a second cookie. */
    if (client_address_applies(flow) && flow_is_shared(ctx, flow) &&
        flow->marks[REPLY] & MARK_SYN && seen->seq != flow->acked[REPLY])
        return DROP_TCP_HANDSHAKE;
    if (client_address_applies(flow))
        client_address_note_syn_ack(ctx, flow, seen->tcp);
    /* A server that uses cookies may answer a repeated SYN with another sequence number. */
    if (!(flow->marks[seen->side] & MARK_SYN_ACKED))
        learn_syn(flow, seen);
    flow->acked[seen->peer] = seen->ack;
    flow->marks[seen->peer] |= MARK_SYN_ACKED;
    tcp_settle_state(ctx, flow);
    return DROP_NONE;
}

/*
 * For what seems to be of an earlier connection. A node that has taken the flow over may only be
 * behind, so it asks the receiver for its numbers. The sender's next try then fits, or its own RST.
 */
static enum drop refuse_unknown_peer(struct worker_ctx *ctx, struct flow *flow,
                                     const struct seen *seen, enum drop reason)
{
    if (flow_is_stale(ctx, flow, seen->peer))
        *seen->probe = PROBE_CHALLENGE + seen->peer;
    return reason;
}

/*
 * RFC 5961: only a RST at a number that the receiver may expect next ends the flow. One elsewhere
 * in the window passes, and draws the challenge that a real sender answers exactly.
 */
static enum drop track_reset(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    enum side side = seen->side;
    bool opening = !flow_both_marked(flow, MARK_SYN_ACKED);
    uint32_t first = flow->acked[side] - !!(flow->marks[side] & MARK_FIN_ACKED);
    bool exact = flow->marks[side] & MARK_SYN && serial_between(seen->seq, first, flow->next[side]);

    /* A backend with SYN cookies resets data that overtook a lost header, but takes the next. */
    if (side == REPLY && client_address_awaits_retry(flow) && !(seen->tcp->flags & TCP_ACK))
        return DROP_TCP_HANDSHAKE;
    if (exact || (opening && acknowledges_peer(flow, seen)) || answers_late_syn(flow, seen)) {
        flow->marks[side] |= MARK_RESET;
        tcp_settle_state(ctx, flow);
        return DROP_NONE;
    }
    /* The kernel clears by itself what the server has left of an old connection. */
    if (opening)
        return side == ORIGINAL && flow->from_host ? DROP_NONE : DROP_TCP_BAD_RESET;
    if (!tcp_may_belong(flow, side, seen->seq, seen->ack))
        return refuse_unknown_peer(ctx, flow, seen, DROP_TCP_BAD_RESET);
    /* Another node may have carried the side so far, and then only its peer can judge. */
    return flow_is_stale(ctx, flow, side) || tcp_seq_fits(flow, side, seen->seq)
               ? DROP_NONE
               : DROP_TCP_BAD_RESET;
}

static bool completes_handshake(struct flow *flow, const struct seen *seen)
{
    if (!flow_both_marked(flow, MARK_SYN))
        return false;
    if (!acknowledges_peer(flow, seen))
        return false;
    /* The client answered an earlier SYN-ACK than the one that was recorded last. */
    if (seen->side == REPLY && !tcp_seq_fits(flow, REPLY, seen->seq)) {
        flow->acked[REPLY] = flow->next[REPLY] = seen->seq;
        flow->marks[REPLY] |= MARK_SYN_ACKED;
    }
    if (!tcp_seq_fits(flow, seen->side, seen->seq))
        return false;
    flow->marks[seen->peer] |= MARK_SYN_ACKED;
    return true;
}

static void note_timestamp(struct flow *flow, const struct seen *seen)
{
    bool wanted = flow->state != STATE_TCP_ESTABLISHED || flow->flags & FLOW_HEADER_DUE ||
                  tcp_supplies_timestamps(flow);

    if (!wanted || !(flow->marks[seen->side] & MARK_TIMESTAMPS))
        return;

    struct tcp_options options = tcp_options_read(seen->tcp);

    if (options.has_timestamp)
        flow->ts_last[seen->side] = options.tsval;
}

static enum drop track_misfit(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    if (seen->side == REPLY && !flow_both_marked(flow, MARK_SYN_ACKED))
        return refuse_during_handshake(flow, seen);
    if (!tcp_may_belong(flow, seen->side, seen->seq, seen->ack))
        return refuse_unknown_peer(ctx, flow, seen, DROP_TCP_OUT_OF_WINDOW);
    if (seen->side == REPLY)
        return DROP_NONE;
    /* It could complete a handshake of the backend's that weir has not introduced. */
    if (client_address_applies(flow))
        return flow->flags & (FLOW_HEADER_DUE | FLOW_TOA_DUE) ? DROP_TCP_HANDSHAKE
                                                              : DROP_TCP_OUT_OF_WINDOW;
    if (flow_both_marked(flow, MARK_SYN_ACKED))
        return DROP_NONE;
    if (!serial_near(seen->end, flow->isn, WINDOW_SLACK))
        return DROP_TCP_HANDSHAKE;
    /* The client may answer an earlier SYN-ACK. The server will show that by acknowledging this. */
    if (seen->seq == flow->next[ORIGINAL])
        flow->next[ORIGINAL] = seen->end;
    return DROP_NONE;
}

static enum drop track_segment(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    uint8_t *marks = &flow->marks[seen->side], *peer_marks = &flow->marks[seen->peer];

    if (seen->side == ORIGINAL && !flow_both_marked(flow, MARK_SYN))
        return DROP_TCP_HANDSHAKE;
    if (flow_both_marked(flow, MARK_SYN_ACKED) ? !tcp_fits(flow, seen->side, seen->seq, seen->ack)
                                               : !completes_handshake(flow, seen))
        return track_misfit(ctx, flow, seen);
    tcp_advance(flow, seen->side, seen->end, seen->ack, ntohs(seen->tcp->window));
    /* A side that goes on beyond its RST did not send it. But an introduction stays lapsed. */
    if (*marks & MARK_RESET && seen->end == flow->next[seen->side] && seen->end != seen->seq &&
        !client_address_applies(flow))
        *marks &= ~MARK_RESET;
    if (seen->tcp->flags & TCP_FIN && seen->end == flow->next[seen->side])
        *marks |= MARK_FIN;
    if (*peer_marks & MARK_FIN && seen->ack == flow->next[seen->peer])
        *peer_marks |= MARK_FIN_ACKED;
    if (seen->side == REPLY && flow->flags & (FLOW_HEADER_DUE | FLOW_TOA_DUE))
        client_address_note_reply(flow, ntohl(seen->tcp->ack), seen->end != seen->seq);
    if (seen->side == ORIGINAL && client_address_applies(flow))
        client_address_note_segment(ctx, flow, seen->seq, seen->ack);
    tcp_settle_state(ctx, flow);
    note_timestamp(flow, seen);
    return DROP_NONE;
}

/* What the backend did is inferred from what the client acknowledges. */
static void track_one_way(struct worker_ctx *ctx, struct flow *flow, const struct seen *seen)
{
    uint8_t flags = seen->tcp->flags, marks = 0;
    bool established = flow_both_marked(flow, MARK_SYN_ACKED);

    /* The client goes on from a later SYN, so the backend has taken that for a new connection. */
    if (flow->flags & FLOW_LATE_SYN && flags == TCP_ACK && seen->seq == flow->late_syn &&
        !tcp_is_near(seen->ack, flow->next[REPLY])) {
        flow->flags &= ~FLOW_LATE_SYN;
        flow->next[ORIGINAL] = seen->seq;
        established = false;
    }
    if (flags & TCP_SYN && established) {
        flow->flags |= FLOW_LATE_SYN;
        flow->late_syn = seen->seq + 1;
    } else if (flags & TCP_SYN) {
        learn_syn(flow, seen);
    } else if (flags & TCP_RST) {
        marks = serial_between(seen->seq, flow->next[ORIGINAL] - 1, flow->next[ORIGINAL])
                    ? MARK_RESET
                    : 0;
    } else if (tcp_is_near(seen->seq, flow->next[ORIGINAL]) &&
               (!established || tcp_is_near(seen->ack, flow->next[REPLY]))) {
        if (!established)
            flow->acked[REPLY] = seen->ack;
        tcp_advance_one_way(flow, seen->end, seen->ack);
        marks = MARK_SYN | MARK_SYN_ACKED | (flags & TCP_FIN ? MARK_FIN | MARK_FIN_ACKED : 0);
    }
    flow->marks[ORIGINAL] |= marks;
    flow->marks[REPLY] |= marks;
    tcp_settle_state(ctx, flow);
}

bool tcp_owns_error(const struct flow *flow, enum side side, const struct packet *error)
{
    enum side sender = side_other(side);
    struct packet quote;

    if (flow->protocol != IPPROTO_TCP || side != flow_far_side(flow))
        return true;
    return !packet_quote(error, &quote) &&
           tcp_seq_fits(flow, sender, ntohl(packet_tcp(&quote)->seq) - tcp_seq_shift(flow, sender));
}

enum drop tcp_track(struct worker_ctx *ctx, struct flow *flow, enum side side,
                    const struct packet *packet, enum tcp_probe *probe)
{
    const struct tcp *tcp = packet_tcp(packet);
    struct seen seen = {.probe = probe,
                        .tcp = tcp,
                        .seq = ntohl(tcp->seq),
                        .ack = tcp_peer_ack(ctx, flow, side, tcp),
                        .side = side,
                        .peer = side_other(side)};

    seen.end = seen.seq + packet_tcp_data_size(packet) + !!(tcp->flags & (TCP_SYN | TCP_FIN));
    if (tcp->flags & TCP_SYN && side == ORIGINAL && client_address_applies(flow)) {
        if (!client_address_admits_syn(ctx, flow, packet, probe))
            return DROP_TCP_HANDSHAKE;
        seen.end = seen.seq + 1;
    } else if (side == ORIGINAL && !(tcp->flags & TCP_RST) &&
               client_address_is_intruded(flow, packet)) {
        return DROP_TCP_HANDSHAKE;
    }
    if (flow->flags & FLOW_ONE_WAY)
        track_one_way(ctx, flow, &seen);
    else if (tcp->flags & TCP_RST)
        return track_reset(ctx, flow, &seen);
    else if (!(tcp->flags & TCP_SYN))
        return track_segment(ctx, flow, &seen);
    else if (tcp->flags & TCP_ACK)
        return track_syn_ack(ctx, flow, &seen);
    else
        track_syn(ctx, flow, &seen);
    return DROP_NONE;
}
