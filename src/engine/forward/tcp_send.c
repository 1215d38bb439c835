/* Segments that weir itself sends on a flow. */
#include "engine/core/packet_count.h"
#include "engine/output/icmp_reset.h"
#include "engine/tcp/client_address.h"
#include "engine/tcp/tcp.h"
#include "forward.h"

enum { REPEATED_SYNS_MAX = 2 };

void tcp_send_syn(struct engine *engine, struct flow *flow, uint16_t mss, uint16_t window)
{
    uint8_t marks = flow->marks[ORIGINAL];
    /* The timestamp never advances: the client's held data must not look older than the SYN. */
    struct tcp_options options = {.tsval = flow->ts_last[ORIGINAL],
                                  .mss = mss,
                                  .scale = flow_scale(flow, ORIGINAL),
                                  .sack_permitted = marks & MARK_SACK,
                                  .has_timestamp = marks & MARK_TIMESTAMPS};

    flow->tries++;
    flow_send_segment(
        engine, flow, ORIGINAL,
        &(struct segment){.seq = flow->isn,
                          .window = window,
                          .flags = TCP_SYN | (marks & MARK_ECN ? TCP_ECE | TCP_CWR : 0),
                          .options = &options},
        "SYN to the backend");
}

void tcp_clear_old_connection(struct engine *engine, struct flow *flow, const struct packet *stray)
{
    answer_stray(engine, stray, false);
    /* Or the client would wait a second to repeat it. An imported flow lacks the client's MSS. */
    if (flow->state == STATE_TCP_SYN_SENT && flow->tries < REPEATED_SYNS_MAX && !flow->imported)
        tcp_send_syn(engine, flow, flow->mss[ORIGINAL], UINT16_MAX);
}

void tcp_acknowledge_backend(struct engine *engine, struct flow *flow, const void *header,
                             uint32_t size)
{
    uint32_t ts_shift = flow->flags & FLOW_SHIFTED ? flow->ts_shift[REPLY] : 0;
    struct tcp_options options = {.tsval = flow->ts_last[ORIGINAL],
                                  .tsecr = flow->ts_last[REPLY] + ts_shift,
                                  .scale = SCALE_NONE,
                                  .has_timestamp = flow_both_marked(flow, MARK_TIMESTAMPS)};

    flow_send_segment(engine, flow, ORIGINAL,
                      &(struct segment){.seq = flow->isn + 1 - size,
                                        .ack = flow->acked[REPLY] + tcp_seq_shift(flow, REPLY),
                                        .window = flow->window[ORIGINAL],
                                        .flags = TCP_ACK | (size ? TCP_PSH : 0),
                                        .options = &options,
                                        .data = header,
                                        .data_size = size},
                      size ? "PROXY header" : "ACK to the backend");
}

void tcp_challenge(struct engine *engine, struct flow *flow, enum side end)
{
    enum side from = side_other(end);

    /* Numbered as a keep-alive, so that a live connection takes nothing from it. */
    flow_send_segment(engine, flow, from,
                      &(struct segment){.seq = flow->acked[from] - 1,
                                        .ack = flow->next[end] + tcp_seq_shift(flow, end),
                                        .flags = TCP_ACK},
                      "challenge");
}

static void send_reset(struct engine *engine, struct flow *flow, enum side end, uint32_t seq)
{
    enum side from = side_other(end);
    struct way way = hop_of_flow(engine, flow, from);
    struct rte_mbuf *mbuf = way.hop ? packet_allocate(engine) : NULL;
    bool as_client = end == REPLY && flow->flags & FLOW_ONE_WAY;
    struct tuple tuple = engine_tuple(engine, flow, as_client ? ORIGINAL : end);
    struct packet packet;

    if (!mbuf)
        return;
    if (!as_client)
        tuple = tuple_reversed(&tuple);
    if (end == REPLY)
        seq = client_address_make_room(engine, flow, TCP_RST, seq);
    /* With ACK, because an end that is still in SYN_SENT believes no other. */
    packet_build_tcp(
        &packet, mbuf, &tuple,
        &(struct segment){.seq = seq + tcp_seq_shift(flow, from),
                          .ack = flow->next[end],
                          .flags = TCP_RST | (flow->marks[end] & MARK_SYN ? TCP_ACK : 0)});
    packet_generate(engine, mbuf,
                    way.hop->state == HOP_LOOP ? flow->sender_port : hop_port(way.hop), "RST");
    flow_deliver(engine, flow, from, way.hop, &packet, NULL);
}

void tcp_reset(struct engine *engine, struct flow *flow, enum side end)
{
    enum side from = side_other(end);

    if (!(flow->marks[ORIGINAL] & MARK_SYN))
        return;
    send_reset(engine, flow, end, flow->next[from]);
    /* Linux takes only the exact number, and data in flight may or may not have arrived. */
    if (flow_both_marked(flow, MARK_SYN_ACKED) && flow->acked[from] != flow->next[from])
        send_reset(engine, flow, end, flow->acked[from]);
}
