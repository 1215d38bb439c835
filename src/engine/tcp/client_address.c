#include "client_address.h"

#include "weir/net/client_address.h"
#include "weir/net/segment.h"

#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "tcp.h"

enum { OPTION_EXPERIMENTAL = 254 };
/* A cookie lasts two minutes, and a client may repeat its SYN for two more. */
enum { SYNS_FOR_MS = 120000, COOKIES_FOR_MS = 300000 };

static uint32_t age_ms(const struct engine *engine, const struct flow *flow)
{
    return (uint32_t)engine->now_ms - flow->created_ms;
}

static unsigned write_header(const struct engine *engine, const struct flow *flow,
                             uint8_t header[PROXY_HEADER_MAX])
{
    struct tuple client = engine_tuple(engine, flow, ORIGINAL);

    return flow->proxy_version == 1 ? proxy_v1_write(&client, header)
                                    : proxy_v2_write(&client, header);
}

static unsigned header_size(const struct engine *engine, const struct flow *flow)
{
    uint8_t header[PROXY_HEADER_MAX];

    return flow->proxy_version ? write_header(engine, flow, header) : 0;
}

void client_address_send(struct engine *engine, struct flow *flow)
{
    uint8_t header[PROXY_HEADER_MAX];
    unsigned size = write_header(engine, flow, header);

    flow->tries += flow->tries < HEADER_TRIES_MAX;
    flow_reschedule(engine, flow);
    tcp_acknowledge_backend(engine, flow, header, size);
}

void client_address_precede(struct engine *engine, struct flow *flow, const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    bool timer_runs = client_address_awaits_retry(flow);

    /* Only once the client has proved its address. Then the timer repeats it, for a while. */
    if (flow->marks[REPLY] & MARK_SYN_ACKED && !(tcp->flags & TCP_SYN) && !timer_runs)
        client_address_send(engine, flow);
}

bool client_address_admits_syn(struct engine *engine, struct flow *flow, const struct packet *syn)
{
    /* Its data would take the header's place, and cannot be cut from a chain. */
    if (syn->mbuf->next || !packet_is_syn(syn))
        return false;
    if (!(flow->marks[ORIGINAL] & MARK_SYN) ||
        (ntohl(packet_tcp(syn)->seq) == flow->isn && !(flow->marks[REPLY] & MARK_SYN_ACKED)))
        return age_ms(engine, flow) < SYNS_FOR_MS;
    tcp_challenge(engine, flow, ORIGINAL);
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

static uint64_t *cookies_until_ms(const struct engine *engine, const struct flow *flow)
{
    return &engine->services[engine->accounts[flow->id].parent].backend_cookies_until_ms;
}

bool client_address_hides_numbers(const struct engine *engine, const struct flow *flow)
{
    return flow->proxy_version ||
           (flow->flags & FLOW_TOA && engine->now_ms < *cookies_until_ms(engine, flow));
}

void client_address_note_syn_ack(struct engine *engine, struct flow *flow, const struct tcp *tcp)
{
    uint32_t seq = ntohl(tcp->seq);

    /* However many cookies the backend makes, the client learns only the first. */
    if (flow->marks[REPLY] & MARK_SYN && seq != flow->acked[REPLY]) {
        flow->seq_shift[REPLY] += flow->acked[REPLY] - seq;
        flow->flags |= FLOW_SHIFTED;
    }
    /* TOA's guard costs room in the segments, so it is only for what could be a cookie. */
    flow->cookie_gap = flow->proxy_version || may_be_cookie(flow, tcp)
                           ? seq - client_address_make_room(engine, flow, TCP_SYN, flow->isn)
                           : 0;
    if (flow->cookie_gap)
        *cookies_until_ms(engine, flow) = engine->now_ms + COOKIES_FOR_MS;
}

bool client_address_is_second_cookie(const struct flow *flow, uint32_t seq, uint32_t ack)
{
    return client_address_applies(flow) && ack == flow->isn + 1 && seq + 1 != flow->acked[REPLY];
}

void client_address_note_segment(const struct engine *engine, struct flow *flow, uint32_t seq,
                                 uint32_t ack)
{
    if (!client_address_fits_cookie(flow, seq, ack))
        return;
    if (age_ms(engine, flow) >= COOKIES_FOR_MS)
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
    ack -= tcp_seq_shift(flow, ORIGINAL);
    if (serial_after(ack, flow->isn))
        flow->flags &= ~FLOW_HEADER_DUE;
    /* A bare ACK of the SYN proves nothing: a half-open socket sends those too. */
    if (has_data || serial_after(ack, flow->isn + 1))
        flow->flags &= ~FLOW_TOA_DUE;
}

uint32_t client_address_make_room(const struct engine *engine, const struct flow *flow,
                                  uint8_t flags, uint32_t seq)
{
    bool aborts_handshake =
        flags & TCP_RST && seq == flow->isn + 1 && !(flow->marks[REPLY] & MARK_SYN_ACKED);

    return flags & TCP_SYN || aborts_handshake ? seq - header_size(engine, flow) : seq;
}

uint32_t client_address_hide(const struct engine *engine, const struct flow *flow, uint8_t flags,
                             uint32_t ack)
{
    if (!(flow->flags & FLOW_HEADER_DUE) && !(flags & (TCP_SYN | TCP_RST)))
        return ack;

    uint32_t size = header_size(engine, flow), first_byte = flow->isn + 1;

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

void client_address_edit(struct engine *engine, const struct flow *flow, struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint8_t option[TOA_MAX];

    if ((tcp->flags & TCP_SYN || client_address_has_lapsed(flow)) && packet_tcp_data_size(packet) &&
        !packet->mbuf->next)
        segment_truncate(packet, 0);
    if (!(flow->flags & FLOW_TOA_DUE) || tcp->flags & (TCP_SYN | TCP_RST))
        return;

    unsigned size = toa_write(&packet->tuple, flow->toa_kind, option);
    const struct service *service = engine_target(engine, flow->id)->service;

    if (service && tcp_header_size(tcp) - sizeof(*tcp) + size > TCP_OPTIONS_MAX)
        service_count(engine, service->id, SERVICE_EVENT_TOA_NO_ROOM);
    segment_insert_option(packet, option, size);
}
