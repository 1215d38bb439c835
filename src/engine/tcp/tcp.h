/*
 * TCP on a flow. Tracking keeps blind segments from changing its state. One that does not fit is
 * still translated, so that the ends can sort it out, unless it is a RST or may be of another
 * client's connection. client_address.h has the PROXY header and TOA.
 */
#pragma once

#include "weir/net/tcp_options.h"

#include "engine/neighbor/nexthop.h"

/* Covers a SYN's unscaled window, which is not recorded, and probes beyond a closed one. */
enum { WINDOW_SLACK = 66000 };

enum { OTHER_OPTIONS_MAX = 20, OTHER_OPTIONS_KEPT = 1024 };

/* Those of a client's SYN that its record has no room for, such as MPTCP's and Fast Open's. */
struct other_options {
    uint32_t isn;
    be16 port;
    uint8_t size; /* a multiple of 4 */
    uint8_t bytes[OTHER_OPTIONS_MAX];
};

struct tcp_state {
    uint32_t backlog_ms;                                /* see engine_set_backlog() */
    uint64_t backend_cookies_until_ms[SERVICE_IDS_MAX]; /* see client_address.h */
    struct other_options other_options[OTHER_OPTIONS_KEPT];
};

/* What tracking wants sent when it drops a segment. It sends nothing itself. */
enum tcp_probe {
    PROBE_NONE,
    PROBE_CHALLENGE, /* plus the side that must show its numbers */
    PROBE_OLD_CONNECTION = PROBE_CHALLENGE + SIDES,
};

static inline bool tcp_flags_are_sane(uint8_t flags)
{
    if (flags & TCP_SYN)
        return !(flags & (TCP_FIN | TCP_RST));
    return flags & TCP_RST ? !(flags & TCP_FIN) : flags & TCP_ACK;
}

/* How far beyond what it has acknowledged a side has ever let the other send. */
static inline uint32_t tcp_reach(const struct flow *flow, enum side side)
{
    return ((uint32_t)flow->window[side] << flow_scale(flow, side)) + WINDOW_SLACK;
}

static inline bool tcp_seq_fits(const struct flow *flow, enum side side, uint32_t seq)
{
    return serial_near(seq, flow->acked[side], tcp_reach(flow, side_other(side)));
}

/* `ack` is in the other side's own numbering. */
static inline bool tcp_fits(const struct flow *flow, enum side side, uint32_t seq, uint32_t ack)
{
    return (int)tcp_seq_fits(flow, side, seq) &
           (flow->next[side_other(side)] - ack <= tcp_reach(flow, side));
}

/*
 * Whether a segment that does not fit may still be of this connection, and not a late one of an
 * earlier connection on the tuple. The receiver's window must not count, nor how much it has left
 * unacknowledged, for it chooses both itself.
 */
static inline bool tcp_may_belong(const struct flow *flow, enum side side, uint32_t seq,
                                  uint32_t ack)
{
    /* Linux numbers a connection that ends TIME_WAIT from 64 KiB beyond the last. */
    enum { LOST_MAX = 32768 };

    return side != flow_far_side(flow) ||
           serial_near(ack, flow->next[side_other(side)], tcp_reach(flow, side)) ||
           serial_near(seq, flow->acked[side], LOST_MAX) ||
           serial_near(seq, flow->next[side], LOST_MAX);
}

static inline void tcp_advance(struct flow *flow, enum side side, uint32_t end, uint32_t ack,
                               uint16_t window)
{
    uint32_t next = flow->next[side], acked = flow->acked[side_other(side)];

    flow->next[side] = serial_after(end, next) ? end : next;
    flow->acked[side_other(side)] = serial_after(ack, acked) ? ack : acked;
    flow->window[side] = RTE_MAX(flow->window[side], window);
}

static __rte_always_inline bool tcp_is_plain(const struct flow *flow, const struct tcp *tcp,
                                             uint32_t size)
{
    return flow->state == STATE_TCP_ESTABLISHED && (tcp->flags & TCP_CONTROL) == TCP_ACK &&
           tcp_header_fits(tcp, size);
}

/* Tracks a segment of `size` bytes, and returns true, only if it is the ordinary kind and fits. */
static __rte_always_inline bool tcp_track_plain(struct flow *flow, enum side side,
                                                const struct tcp *tcp, uint32_t size, uint32_t ack)
{
    uint32_t seq = ntohl(tcp->seq), header_size = tcp_header_size(tcp);

    if (unlikely(!tcp_is_plain(flow, tcp, size) || !tcp_fits(flow, side, seq, ack)))
        return false;
    tcp_advance(flow, side, seq + size - header_size, ack, ntohs(tcp->window));
    return true;
}

/* With only the client's packets to see, a generous guess stands in for the backend's window. */
static inline bool tcp_is_near(uint32_t a, uint32_t b)
{
    return serial_near(a, b, 1 << 25);
}

static inline void tcp_advance_one_way(struct flow *flow, uint32_t end, uint32_t ack)
{
    tcp_advance(flow, ORIGINAL, end, ack, 0);
    flow->acked[ORIGINAL] = flow->next[ORIGINAL];
    flow->next[REPLY] = flow->acked[REPLY];
}

/* What tcp_track_plain() does, for a flow whose replies bypass weir. */
static inline bool tcp_track_plain_one_way(struct flow *flow, const struct tcp *tcp, uint32_t size)
{
    uint32_t seq = ntohl(tcp->seq), ack = ntohl(tcp->ack);

    if (!tcp_is_plain(flow, tcp, size) || !tcp_is_near(seq, flow->next[ORIGINAL]) ||
        !tcp_is_near(ack, flow->next[REPLY]))
        return false;
    tcp_advance_one_way(flow, seq + size - tcp_header_size(tcp), ack);
    return true;
}

static inline uint32_t tcp_seq_offset(const struct flow *flow, enum side side)
{
    return flow->flags & FLOW_SEQADJ ? flow->seq_offset[side] : 0;
}

/* tcp_track.c */

enum drop tcp_track(struct worker_ctx *ctx, struct flow *flow, enum side side,
                    const struct packet *packet, enum tcp_probe *probe);
/* The same for the SYN that has opened a flow whose segments need no editing. */
void tcp_track_first(struct worker_ctx *ctx, struct flow *flow, const struct tcp *syn,
                     uint32_t size);
/* For a flow that opens with a segment from the middle of a connection, before that is tracked. */
void tcp_pick_up(struct flow *flow, const struct tcp *tcp);
/* So nobody knows which end opened it. A flow that merely looks so is only judged more strictly. */
bool tcp_was_picked_up(const struct flow *flow);
enum flow_state tcp_state_from_seen(uint8_t original, uint8_t reply);
enum flow_state tcp_state_of(const struct flow *flow);
/* False for an ICMP error from one side that may quote a segment of an earlier connection. */
bool tcp_owns_error(const struct flow *flow, enum side side, const struct packet *error);
/* Sets the state from what has been seen. */
void tcp_update_state(struct worker_ctx *ctx, struct flow *flow);
uint8_t tcp_options_seen(const struct tcp_options *options);

/* syn_options.c */

/* For a client's SYN that is in the record, and asks for ECN or has other options. */
void syn_options_keep(struct worker_ctx *ctx, struct flow *flow, const struct tcp *syn);
/* Adds those options to a SYN made from the record, unless a later SYN has taken their place. */
void syn_options_restore(const struct worker_ctx *ctx, const struct flow *flow, struct packet *syn);

/* tcp_edit.c */

static inline bool tcp_needs_edit(const struct flow *flow)
{
    return flow->flags & (FLOW_SEQADJ | FLOW_TOA) || flow->proxy_version;
}

static inline bool tcp_may_split(const struct flow *flow, const struct packet *packet)
{
    return flow->flags & (FLOW_PROXIED | FLOW_TOA_DUE) && !packet->mbuf->next &&
           !(packet_tcp(packet)->flags & (TCP_SYN | TCP_RST));
}

/* The client has ECN and the backend has not. */
static inline bool tcp_bleaches_ecn(const struct flow *flow)
{
    return flow->flags & FLOW_PROXIED && flow->seen[ORIGINAL] & ~flow->seen[REPLY] & SEEN_ECN;
}

/* The client has timestamps and the backend has not, so weir makes them up for it. */
static inline bool tcp_supplies_timestamps(const struct flow *flow)
{
    return flow->flags & FLOW_PROXIED &&
           flow->seen[ORIGINAL] & ~flow->seen[REPLY] & SEEN_TIMESTAMPS;
}

/* What a segment acknowledges, in the numbering of the side that it is for. */
uint32_t tcp_peer_ack(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      const struct tcp *tcp);
/* Turns a segment as one side sent it into what the other side must see. */
void tcp_edit(struct worker_ctx *ctx, const struct flow *flow, enum side side,
              struct packet *packet);
/*
 * For the fast path: tracks and edits a plain segment if that keeps its size and its IP header.
 * Otherwise it changes nothing and returns false.
 */
bool tcp_edit_plain(struct flow *flow, enum side side, struct tcp *tcp, uint32_t size);
/*
 * Once a fast path has passed a plain segment with this header and `step` bytes of data: tracks
 * `data` more bytes in segments like it, and returns true, only if it would pass each of them.
 */
bool tcp_track_followers(struct flow *flow, enum side side, const struct tcp *first, uint32_t step,
                         uint32_t data);
/* The most data that the segment can carry once it is edited. */
uint32_t tcp_room(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                  const struct hop *hop, const struct packet *packet);

/* For an ICMP error from one side. The other knows nothing of what weir adds, so weir must cut. */
void tcp_heed_path_mtu(struct flow *flow, enum side side, const struct packet *error);
/* The server may hold the predecessor in TIME_WAIT, and then wants later numbers from a new SYN. */
void tcp_tw_reuse(struct flow *flow, const struct flow *predecessor);
/* Once the client's first numbers are in the record: offsets them, if that is called for. */
void tcp_offset_for_reuse(struct worker_ctx *ctx, struct flow *flow);
