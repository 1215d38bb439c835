/*
 * Telling a backend its client's address. For the PROXY protocol the backend's SYN is numbered a
 * header's length early, so the header has a place of its own and no later byte needs an offset.
 *
 * A backend that has answered with a SYN cookie takes any segment with a valid one for a new
 * connection, once the first has gone. Linux 6's cookie is the client's number plus a hash of the
 * tuple, so it stays valid while a segment's two numbers are about as far apart as in the
 * handshake. That distance is the flow's `cookie_gap`, and no segment of the client's keeps it
 * unless it carries weir's word. A secret offset in the client's numbers keeps it from learning the
 * hash, which would serve for the next connection from that port.
 */
#pragma once

#include "weir/net/client_address.h"

#include "tcp.h"

/* Linux adds the index of an MSS to its cookies, and any other index is as valid. */
enum { COOKIE_SLACK = 7 };

static inline bool client_address_applies(const struct flow *flow)
{
    return flow->flags & FLOW_TOA || flow->proxy_version;
}

/*
 * The backend's socket may be gone. If it uses SYN cookies, a segment can then open another
 * connection without a SYN, and so without an introduction. So the client's data is cut off.
 */
static inline bool client_address_has_lapsed(const struct flow *flow)
{
    return client_address_applies(flow) &&
           ((flow->seen[ORIGINAL] | flow->seen[REPLY]) & SEEN_RESET ||
            flow->seen[ORIGINAL] & SEEN_FIN_ACKED);
}

/* Both numbers are as tracked. */
static inline bool client_address_fits_cookie(const struct flow *flow, uint32_t seq, uint32_t ack)
{
    return flow->cookie_gap && serial_near(ack - seq, flow->cookie_gap, COOKIE_SLACK);
}

/* Whether a segment of any size that starts here could cover the PROXY header's place. */
static inline bool client_address_starts_early(const struct flow *flow, uint32_t seq)
{
    return flow->proxy_version && flow->isn - seq <= UINT16_MAX;
}

/* The same numbers come again after 4 GiB, but then before they are acknowledged. */
static inline bool client_address_is_rewound(const struct flow *flow, uint32_t seq)
{
    return client_address_starts_early(flow, seq) && serial_after(flow->acked[ORIGINAL], seq);
}

/* A client must not write where a PROXY header belongs, nor send data that cannot be cut off. */
static inline bool client_address_is_intruded(const struct flow *flow, const struct packet *segment)
{
    uint32_t seq = ntohl(packet_tcp(segment)->seq);

    return (flow->flags & FLOW_HEADER_DUE && !serial_after(seq, flow->isn)) ||
           (segment->mbuf->next &&
            (client_address_has_lapsed(flow) || client_address_is_rewound(flow, seq)));
}

/* Whether a client's segment must take the slow path. */
static inline bool client_address_suspects(const struct flow *flow, uint32_t seq, uint32_t ack)
{
    return client_address_applies(flow) &&
           (client_address_fits_cookie(flow, seq, ack) || client_address_starts_early(flow, seq));
}

/* Whether the client's numbers get the secret offset. Under TOA, only while cookies are about. */
bool client_address_hides_numbers(const struct worker_ctx *ctx, const struct flow *flow);
/* Before the SYN-ACK is recorded. */
void client_address_note_syn_ack(struct worker_ctx *ctx, struct flow *flow, const struct tcp *tcp);
/* Whether a SYN-ACK that came after the handshake would tell the client of another cookie. */
bool client_address_is_second_cookie(const struct flow *flow, uint32_t seq, uint32_t ack);
/* Before a client's segment is edited. TOA is due again on one that would pass for a cookie. */
void client_address_note_segment(const struct worker_ctx *ctx, struct flow *flow, uint32_t seq,
                                 uint32_t ack);
/* Moves a client's segment off a valid cookie, if it has one. Before its numbers are edited. */
void client_address_spoil_cookie(const struct flow *flow, struct packet *packet, uint32_t *seq,
                                 uint32_t *ack);

unsigned client_address_write_header(const struct worker_ctx *ctx, const struct flow *flow,
                                     uint8_t header[PROXY_HEADER_MAX]);
/*
 * Only the flow's own SYN may pass, and only during its handshake. Any other could open a
 * connection at the backend that weir does not introduce, and in which the client writes its own
 * header.
 */
bool client_address_admits_syn(struct worker_ctx *ctx, struct flow *flow, const struct packet *syn,
                               enum tcp_probe *probe);
/* Learns from a backend's segment, with `ack` as it was sent, whether it knows its client. */
void client_address_note_reply(struct flow *flow, uint32_t ack, bool has_data);

/* A client's sequence number as the backend must see it. */
uint32_t client_address_make_room(const struct worker_ctx *ctx, const struct flow *flow,
                                  uint8_t flags, uint32_t seq);
/* A backend's acknowledgement as the client must see it. */
uint32_t client_address_hide(const struct worker_ctx *ctx, const struct flow *flow, uint8_t flags,
                             uint32_t ack);

/* Whether a client's option must not reach the backend. */
bool client_address_forbids(const struct flow *flow, const struct tcp *tcp, uint8_t kind);
unsigned client_address_toa_size(const struct flow *flow);
/* The changes to a client's segment that alter its size. */
void client_address_edit(struct worker_ctx *ctx, const struct flow *flow, struct packet *packet);
