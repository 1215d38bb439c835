/* Makes room for the PROXY header, adds TOA, and keeps a client from going round either. */
#include "client_address.h"

#include "weir/net/segment.h"

enum { OPTION_EXPERIMENTAL = 254 };
/* A cookie lasts two minutes, and a client may repeat its SYN for two more. */
enum { SYNS_FOR_MS = 120000, COOKIES_FOR_MS = 300000 };

static uint32_t age_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (uint32_t)ctx->now_ms - flow->created_ms;
}

unsigned client_address_write_header(const struct worker_ctx *ctx, const struct flow *flow,
                                     uint8_t header[PROXY_HEADER_MAX])
{
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);

    return flow->proxy_version == 1 ? proxy_v1_write(&client, header)
                                    : proxy_v2_write(&client, header);
}

static unsigned header_size(const struct worker_ctx *ctx, const struct flow *flow)
{
    uint8_t header[PROXY_HEADER_MAX];

    return flow->proxy_version ? client_address_write_header(ctx, flow, header) : 0;
}

bool client_address_admits_syn(struct worker_ctx *ctx, struct flow *flow, const struct packet *syn,
                               enum tcp_probe *probe)
{
    /* Its data would take the header's place, and cannot be cut from a chain. */
    if (syn->mbuf->next || !packet_is_syn(syn))
        return false;
    if (!(flow->seen[ORIGINAL] & SEEN_SYN) ||
        (ntohl(packet_tcp(syn)->seq) == flow->isn && !(flow->seen[REPLY] & SEEN_SYN_ACKED)))
        return age_ms(ctx, flow) < SYNS_FOR_MS;
    *probe = PROBE_CHALLENGE + ORIGINAL;
    return false;
}

/* Linux keeps the client's window scale in a cookie's timestamp, if there is one. */
static bool may_be_cookie(const struct flow *flow, const struct tcp *syn_ack)
{
    struct tcp_options options = tcp_options_read(syn_ack);
    unsigned scale = options.tsval & 0xf;

    /* An imported flow lacks the scale of the client's SYN. */
    return !options.has_timestamp || options.scale == SCALE_NONE || flow->imported ||
           scale == (flow->flags & FLOW_PROXIED ? flow_scale(flow, ORIGINAL) : flow->syn_scale);
}

static uint64_t *cookies_until_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    return &ctx->tcp->backend_cookies_until_ms[ctx->accounts[flow->id].parent];
}

bool client_address_hides_numbers(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow->proxy_version ||
           (flow->flags & FLOW_TOA && ctx->now_ms < *cookies_until_ms(ctx, flow));
}

void client_address_note_syn_ack(struct worker_ctx *ctx, struct flow *flow, const struct tcp *tcp)
{
    uint32_t seq = ntohl(tcp->seq);

    /* However many cookies the backend makes, the client learns only the first. */
    if (flow->seen[REPLY] & SEEN_SYN && seq != flow->acked[REPLY]) {
        flow->seq_offset[REPLY] += flow->acked[REPLY] - seq;
        flow->flags |= FLOW_SEQADJ;
    }
    /* TOA's guard costs room in the segments, so it is only for what could be a cookie. */
    flow->cookie_gap = flow->proxy_version || may_be_cookie(flow, tcp)
                           ? seq - client_address_make_room(ctx, flow, TCP_SYN, flow->isn)
                           : 0;
    if (flow->cookie_gap)
        *cookies_until_ms(ctx, flow) = ctx->now_ms + COOKIES_FOR_MS;
}

bool client_address_is_second_cookie(const struct flow *flow, uint32_t seq, uint32_t ack)
{
    return client_address_applies(flow) && ack == flow->isn + 1 && seq + 1 != flow->acked[REPLY];
}

void client_address_note_segment(const struct worker_ctx *ctx, struct flow *flow, uint32_t seq,
                                 uint32_t ack)
{
    if (!client_address_fits_cookie(flow, seq, ack))
        return;
    if (age_ms(ctx, flow) >= COOKIES_FOR_MS)
        flow->cookie_gap = 0;
    else if (flow->flags & FLOW_TOA)
        flow->flags |= FLOW_TOA_DUE;
}

/*
 * Data may acknowledge a few bytes less, and a bare ACK may lie a few bytes on, at no cost to the
 * connection. A keep-alive goes back instead, since it must stay old to draw its answer.
 */
void client_address_spoil_cookie(const struct flow *flow, struct packet *packet, uint32_t *seq,
                                 uint32_t *ack)
{
    bool is_header =
        packet_meta(packet->mbuf)->flags & META_GENERATED && packet_tcp_data_size(packet);

    if (packet_tcp(packet)->flags & (TCP_SYN | TCP_RST) || is_header)
        return;
    if (client_address_is_rewound(flow, *seq) && packet_tcp_data_size(packet))
        segment_truncate(packet, 0);
    if (flow->flags & FLOW_TOA_DUE || !client_address_fits_cookie(flow, *seq, *ack))
        return;

    uint32_t excess = *ack - *seq - flow->cookie_gap;

    if (packet_tcp_data_size(packet) || packet_tcp(packet)->flags & TCP_FIN)
        *ack -= excess + COOKIE_SLACK + 1;
    else if (serial_after(flow->acked[ORIGINAL], *seq))
        *seq += excess - COOKIE_SLACK - 1;
    else
        *seq += excess + COOKIE_SLACK + 1;
}

void client_address_note_reply(struct flow *flow, uint32_t ack, bool has_data)
{
    ack -= tcp_seq_offset(flow, ORIGINAL);
    if (serial_after(ack, flow->isn))
        flow->flags &= ~FLOW_HEADER_DUE;
    /* A bare ACK of the SYN proves nothing: a half-open socket sends those too. */
    if (has_data || serial_after(ack, flow->isn + 1))
        flow->flags &= ~FLOW_TOA_DUE;
}

uint32_t client_address_make_room(const struct worker_ctx *ctx, const struct flow *flow,
                                  uint8_t flags, uint32_t seq)
{
    bool aborts_handshake =
        flags & TCP_RST && seq == flow->isn + 1 && !(flow->seen[REPLY] & SEEN_SYN_ACKED);

    return flags & TCP_SYN || aborts_handshake ? seq - header_size(ctx, flow) : seq;
}

uint32_t client_address_hide(const struct worker_ctx *ctx, const struct flow *flow, uint8_t flags,
                             uint32_t ack)
{
    if (!(flow->flags & FLOW_HEADER_DUE) && !(flags & (TCP_SYN | TCP_RST)))
        return ack;

    uint32_t size = header_size(ctx, flow), first_byte = flow->isn + 1;

    if (flags & TCP_SYN)
        return ack + size;
    return first_byte - ack <= size ? first_byte : ack;
}

bool client_address_forbids(const struct flow *flow, const struct tcp *tcp, uint8_t kind)
{
    if (flow->flags & FLOW_TOA && kind == flow->toa_kind)
        return true;
    /* Fast Open would put data first; MPTCP would count the header, and leaves no room for TOA. */
    return client_address_applies(flow) && tcp->flags & TCP_SYN &&
           (kind == OPTION_FAST_OPEN || kind == OPTION_EXPERIMENTAL || kind == OPTION_MPTCP);
}

unsigned client_address_toa_size(const struct flow *flow)
{
    return flow->flags & FLOW_TOA_DUE ? 4 + addr_size(flow_family(flow, ORIGINAL)) : 0;
}

void client_address_edit(struct worker_ctx *ctx, const struct flow *flow, struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint8_t option[TOA_MAX];

    if ((tcp->flags & TCP_SYN || client_address_has_lapsed(flow)) && packet_tcp_data_size(packet) &&
        !packet->mbuf->next)
        segment_truncate(packet, 0);
    if (!(flow->flags & FLOW_TOA_DUE) || tcp->flags & (TCP_SYN | TCP_RST))
        return;

    unsigned size = toa_write(&packet->tuple, flow->toa_kind, option);
    const struct service *service = ctx_target(ctx, flow->id)->service;

    if (service && tcp_header_size(tcp) - sizeof(*tcp) + size > TCP_OPTIONS_MAX)
        service_count(ctx, service->id, SERVICE_EVENT_TOA_NO_ROOM);
    segment_insert_option(packet, option, size);
}
