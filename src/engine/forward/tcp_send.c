/* Segments that weir itself sends on a flow. */
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/recovered.h"
#include "engine/core/copies.h"
#include "engine/core/packet_count.h"
#include "engine/output/icmp_reset.h"
#include "engine/output/output.h"
#include "engine/output/owed_resets.h"
#include "engine/tcp/client_address.h"
#include "forward.h"

enum { REPEATED_SYNS_MAX = 2 };

void tcp_send_syn(struct worker_ctx *ctx, struct flow *flow, uint16_t mss, uint16_t window)
{
    uint8_t seen = flow->seen[ORIGINAL];
    /* The timestamp never advances: the client's held data must not look older than the SYN. */
    struct tcp_options options = {.tsval = flow->ts_last[ORIGINAL],
                                  .mss = mss,
                                  .scale = flow_scale(flow, ORIGINAL),
                                  .sack_permitted = seen & SEEN_SACK,
                                  .has_timestamp = seen & SEEN_TIMESTAMPS};

    flow->tries++;
    flow_send_segment(
        ctx, flow, ORIGINAL,
        &(struct segment){.seq = flow->isn,
                          .window = window,
                          .flags = TCP_SYN | (seen & SEEN_ECN ? TCP_ECE | TCP_CWR : 0),
                          .options = &options},
        "SYN to the backend");
}

void tcp_repeat_syn(struct worker_ctx *ctx, struct flow *flow)
{
    uint32_t most = ctx_has_port(ctx, flow->sender_port)
                        ? output_clamp(ctx, flow->sender_port, flow_family(flow, ORIGINAL))
                        : UINT16_MAX;

    tcp_send_syn(ctx, flow, RTE_MIN(flow->mss[ORIGINAL], most), UINT16_MAX);
    flow_reschedule(ctx, flow);
}

void tcp_acknowledge_backend(struct worker_ctx *ctx, struct flow *flow, const void *header,
                             uint32_t size)
{
    uint32_t ts_offset = flow->flags & FLOW_SEQADJ ? flow->ts_offset[REPLY] : 0;
    struct tcp_options options = {.tsval = flow->ts_last[ORIGINAL],
                                  .tsecr = flow->ts_last[REPLY] + ts_offset,
                                  .scale = SCALE_NONE,
                                  .has_timestamp = flow_seen_both_ways(flow, SEEN_TIMESTAMPS)};

    flow_send_segment(ctx, flow, ORIGINAL,
                      &(struct segment){.seq = flow->isn + 1 - size,
                                        .ack = flow->acked[REPLY] + tcp_seq_offset(flow, REPLY),
                                        .window = flow->window[ORIGINAL],
                                        .flags = TCP_ACK | (size ? TCP_PSH : 0),
                                        .options = &options,
                                        .data = header,
                                        .data_size = size},
                      size ? "PROXY header" : "ACK to the backend");
}

/* Has one end show its numbers (RFC 5961): with an ACK, or with a RST if it has restarted. */
static void challenge(struct worker_ctx *ctx, struct flow *flow, enum side end)
{
    enum side from = side_other(end);

    /* Numbered as a keep-alive, so that a live connection takes nothing from it. */
    flow_send_segment(ctx, flow, from,
                      &(struct segment){.seq = flow->acked[from] - 1,
                                        .ack = flow->next[end] + tcp_seq_offset(flow, end),
                                        .flags = TCP_ACK},
                      "challenge");
}

/* Another node may have completed this very handshake. An older connection seldom lies so near. */
static bool may_go_on_from_syn(struct worker_ctx *ctx, const struct flow *flow,
                               const struct packet *stray)
{
    enum { SENT_MAX = 1 << 24 };

    return tcp_peer_ack(ctx, flow, REPLY, packet_tcp(stray)) - flow->isn - 1 < SENT_MAX;
}

/* Resets the old connection that the server's segment is of, and asks again for the new one. */
static void clear_old_connection(struct worker_ctx *ctx, struct flow *flow,
                                 const struct packet *stray)
{
    if (!sync_may_clear_tuple(ctx, flow) ||
        (packet_meta(stray->mbuf)->flags & META_UNSURE && may_go_on_from_syn(ctx, flow, stray)))
        return;
    /* A peer that could not be asked must not keep the new client out. */
    packet_meta(stray->mbuf)->flags &= ~META_UNSURE;
    answer_out_of_state(ctx, stray, false);
    /* Or the client would wait a second to repeat it. An imported flow lacks the client's MSS. */
    if (flow->state == STATE_TCP_SYN_SENT && flow->tries < REPEATED_SYNS_MAX && !flow->imported)
        tcp_repeat_syn(ctx, flow);
}

void tcp_send_probe(struct worker_ctx *ctx, struct flow *flow, enum tcp_probe probe,
                    const struct packet *refused)
{
    if (probe == PROBE_OLD_CONNECTION)
        clear_old_connection(ctx, flow, refused);
    else if (probe != PROBE_NONE)
        challenge(ctx, flow, probe - PROBE_CHALLENGE);
}

void client_address_send(struct worker_ctx *ctx, struct flow *flow)
{
    uint8_t header[PROXY_HEADER_MAX];
    unsigned size = client_address_write_header(ctx, flow, header);

    flow->tries += flow->tries < HEADER_TRIES_MAX;
    flow_reschedule(ctx, flow);
    tcp_acknowledge_backend(ctx, flow, header, size);
}

void client_address_precede(struct worker_ctx *ctx, struct flow *flow, const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    bool timer_runs = client_address_awaits_retry(flow);

    /* Only once the client has proved its address. Then the timer repeats it, for a while. */
    if (flow->seen[REPLY] & SEEN_SYN_ACKED && !(tcp->flags & TCP_SYN) && !timer_runs)
        client_address_send(ctx, flow);
}

/* A RST, or without that flag a probe. */
static void send_last(struct worker_ctx *ctx, struct flow *flow, enum side end, uint32_t seq,
                      uint8_t flags)
{
    enum side from = side_other(end);
    struct nexthop_result via = hop_of_flow(ctx, flow, from);
    struct rte_mbuf *mbuf = via.hop ? packet_allocate(ctx) : NULL;
    bool as_client = end == REPLY && flow->flags & FLOW_ONE_WAY;
    struct tuple tuple = ctx_tuple(ctx, flow, as_client ? ORIGINAL : end);
    struct packet packet;

    if (!mbuf)
        return;
    if (!as_client)
        tuple = tuple_reversed(&tuple);
    if (end == REPLY)
        seq = client_address_make_room(ctx, flow, TCP_RST, seq);
    /* With ACK, because an end that is still in SYN_SENT believes no other. */
    packet_build_tcp(
        &packet, mbuf, &tuple,
        &(struct segment){.seq = seq + tcp_seq_offset(flow, from),
                          .ack = flow->next[end],
                          .flags = flags | (flow->seen[end] & SEEN_SYN ? TCP_ACK : 0)});
    packet_generate(ctx, mbuf, via.hop->state == HOP_LOOP ? flow->sender_port : hop_port(via.hop),
                    flags & TCP_RST ? "RST" : "challenge");
    flow_deliver(ctx, flow, from, via.hop, &packet, NULL);
}

/* The end may have moved on, and then ignores a RST. A keep-alive makes even an idle one speak. */
static void reset_at_next_segment(struct worker_ctx *ctx, struct flow *flow, enum side end)
{
    if (!flow_seen_both_ways(flow, SEEN_SYN_ACKED) || (end == REPLY && flow->flags & FLOW_ONE_WAY))
        return;
    owed_resets_add(ctx, (struct tuple[]){ctx_tuple(ctx, flow, end)});
    send_last(ctx, flow, end, flow->acked[side_other(end)] - 1, TCP_ACK);
}

void tcp_reset(struct worker_ctx *ctx, struct flow *flow, enum side end)
{
    enum side from = side_other(end);

    if (!(flow->seen[ORIGINAL] & SEEN_SYN))
        return;
    send_last(ctx, flow, end, flow->next[from], TCP_RST);
    /* Linux takes only the exact number, and data in flight may or may not have arrived. */
    if (flow_seen_both_ways(flow, SEEN_SYN_ACKED) && flow->acked[from] != flow->next[from])
        send_last(ctx, flow, end, flow->acked[from], TCP_RST);
    if (flow_is_stale(ctx, flow, from))
        reset_at_next_segment(ctx, flow, end);
}

void flow_abort(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED) {
        tcp_reset(ctx, flow, ORIGINAL);
        tcp_reset(ctx, flow, REPLY);
    }
    flow_cut_short(ctx, flow);
}
