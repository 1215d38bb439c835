/*
 * Where the backend's packets pass through this node, a timer looks for data that it has not
 * acknowledged. Under direct return and in a cluster they may not, and then only the client can
 * show that it waits, by repeating itself.
 */
#include "unanswered.h"

#include "forward.h"

enum {
    UNIT_MS = 100, /* of a flow's `unanswered` */
    TIMER_PATIENCE_MS = 5000,
    /* Shorter, since a client that backs off may take as long again to send the next one. */
    REPEAT_PATIENCE_MS = 3000,
};

void unanswered_review(const struct worker_ctx *ctx, struct flow *flow)
{
    if (flow_is_watched(ctx, flow))
        flow_forget_hops(flow);
    else if (flow->protocol != IPPROTO_TCP || flow_seen_both_ways(flow, SEEN_SYN_ACKED))
        flow->unanswered = 0;
}

bool unanswered_needs_packets(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    return side == REPLY ? flow->unanswered : !flow_is_watched_by_timer(ctx, flow);
}

/* Adds to the time for which the client has waited, and returns that time. */
static uint32_t wait_on(struct flow *flow, uint32_t ms)
{
    flow->unanswered = RTE_MIN(RTE_MAX(flow->unanswered + ms / UNIT_MS, 1u), (uint32_t)UINT8_MAX);
    flow_forget_hop(flow, REPLY);
    return flow->unanswered * UNIT_MS;
}

/* Rounded by the clock, so that the gaps of a fast sender add up too. */
static uint32_t gap_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow_idle_ms(ctx, flow) + flow->seen_ms % UNIT_MS;
}

static bool datagram_is_overdue(const struct worker_ctx *ctx, struct flow *flow)
{
    return wait_on(flow, flow->unanswered ? gap_ms(ctx, flow) : 0) > REPEAT_PATIENCE_MS;
}

static bool segment_is_overdue(const struct worker_ctx *ctx, struct flow *flow,
                               const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint32_t size = packet_tcp_data_size(packet), ack = tcp_peer_ack(ctx, flow, ORIGINAL, tcp);
    uint32_t end = ntohl(tcp->seq) + size + !!(tcp->flags & TCP_FIN);
    bool was_acknowledged =
        !(flow->flags & FLOW_ONE_WAY) && !serial_after(end, flow->acked[ORIGINAL]);

    if (serial_after(end, flow->next[ORIGINAL]) || ack != flow->acked[REPLY]) {
        flow->unanswered = 0;
        return false;
    }
    /* Keep-alives and window probes repeat even when answered. Some have a byte, but no PSH. */
    if (was_acknowledged || tcp->flags & (TCP_SYN | TCP_RST) ||
        (size <= 1 && !(tcp->flags & (size ? TCP_PSH | TCP_FIN : TCP_FIN))))
        return false;
    return wait_on(flow, gap_ms(ctx, flow)) >= REPEAT_PATIENCE_MS;
}

bool unanswered_on_packet(struct worker_ctx *ctx, struct flow *flow, enum side side,
                          const struct packet *packet)
{
    if (packet->kind == KIND_ICMP_ERROR || !flow_is_running(flow))
        return false;
    if (side == REPLY) {
        flow->unanswered = 0;
        return false;
    }
    /* The client has heard nothing yet, so another backend can still answer. */
    if (flow->state == STATE_TCP_SYN_SENT && packet_is_syn(packet)) {
        flow_end(ctx, flow);
        return true;
    }

    bool overdue = packet->kind == KIND_UDP
                       ? datagram_is_overdue(ctx, flow)
                       : flow_is_established_tcp(flow) && !flow_is_watched_by_timer(ctx, flow) &&
                             segment_is_overdue(ctx, flow, packet);

    if (overdue)
        flow_abort(ctx, flow);
    return overdue;
}

/* A keep-alive. The client may have backed off for longer than the backend has left. */
static void ask_backend(struct worker_ctx *ctx, struct flow *flow)
{
    flow_send_segment(ctx, flow, ORIGINAL,
                      &(struct segment){.seq = flow->acked[ORIGINAL] - 1,
                                        .ack = flow->acked[REPLY] + tcp_seq_offset(flow, REPLY),
                                        .window = flow->window[ORIGINAL],
                                        .flags = TCP_ACK},
                      "keep-alive to a failed backend");
}

bool unanswered_on_timer(struct worker_ctx *ctx, struct flow *flow)
{
    if (!flow_is_watched_by_timer(ctx, flow))
        return false;
    if (flow->next[ORIGINAL] == flow->acked[ORIGINAL]) {
        flow->unanswered = 0;
        return false;
    }

    uint32_t waited_ms = wait_on(flow, flow->unanswered ? WATCH_EVERY_MS : 0);

    if (waited_ms > TIMER_PATIENCE_MS) {
        flow_abort(ctx, flow);
        return true;
    }
    if (waited_ms > WATCH_EVERY_MS && !(flow->flags & FLOW_HEADER_DUE))
        ask_backend(ctx, flow);
    return false;
}
