/*
 * Telling a backend its client's address. For the PROXY protocol the backend's SYN is numbered a
 * header's length early, so the header has a place of its own and no later byte needs an offset.
 */
#pragma once

#include "state.h"

enum { HEADER_TRIES_MAX = 12 };

static inline bool introduction_applies(const struct flow *flow)
{
    return flow->flags & FLOW_TOA || flow->proxy_version;
}

static inline bool introduction_awaits_retry(const struct flow *flow)
{
    return flow->flags & FLOW_HEADER_DUE && flow->tries && flow->tries < HEADER_TRIES_MAX &&
           flow_state_class(flow->state) == CLASS_ESTABLISHED;
}

/*
 * The backend's socket may be gone. If it uses SYN cookies, a segment can then open another
 * connection without a SYN, and so without an introduction. So the client's data is cut off.
 */
static inline bool introduction_has_lapsed(const struct flow *flow)
{
    return introduction_applies(flow) &&
           ((flow->marks[ORIGINAL] | flow->marks[REPLY]) & MARK_RESET ||
            flow->marks[ORIGINAL] & MARK_FIN_ACKED);
}

/* A client must not write where a PROXY header belongs, nor send data that cannot be cut off. */
static inline bool introduction_is_intruded(const struct flow *flow, const struct packet *segment)
{
    return (flow->flags & FLOW_HEADER_DUE &&
            !serial_after(ntohl(packet_tcp(segment)->seq), flow->isn)) ||
           (segment->mbuf->next && introduction_has_lapsed(flow));
}

/* Sends the PROXY header, and sets the timer for its next try. */
void introduction_send(struct engine *engine, struct flow *flow);
/* Sends it ahead of a client's segment, if that is called for. */
void introduction_precede(struct engine *engine, struct flow *flow, const struct packet *packet);
/*
 * Only the flow's own SYN may pass, and only during its handshake. Any other could open a
 * connection at the backend that weir does not introduce, and in which the client writes its own
 * header.
 */
bool introduction_admits_syn(struct engine *engine, struct flow *flow, const struct packet *syn);
/* Learns from a backend's segment, with `ack` as it was sent, whether it knows its client. */
void introduction_note_reply(struct flow *flow, uint32_t ack, bool has_data);

/* A client's sequence number as the backend must see it. */
uint32_t introduction_make_room(const struct engine *engine, const struct flow *flow, uint8_t flags,
                                uint32_t seq);
/* A backend's acknowledgement as the client must see it. */
uint32_t introduction_hide(const struct engine *engine, const struct flow *flow, uint8_t flags,
                           uint32_t ack);

/* Whether a client's option must not reach the backend. */
bool introduction_forbids(const struct flow *flow, const struct tcp *tcp, uint8_t kind);
unsigned introduction_toa_size(const struct flow *flow);
/* The changes to a client's segment that alter its size. */
void introduction_edit(struct engine *engine, const struct flow *flow, struct packet *packet);
