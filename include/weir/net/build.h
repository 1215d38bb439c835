/* Making packets. The mbuf is overwritten whole, and its MACs are left to whoever sends it. */
#pragma once

#include "weir/net/packet.h"
#include "weir/net/tcp_options.h"

struct ip_fields {
    const struct addr *src, *dst; /* their family is the header's */
    uint32_t payload_size;
    uint8_t protocol, ttl, tos;
    bool dont_fragment;
    uint16_t id;
};

/* Writes a plain header that ends at `payload`, and points the packet (not its mbuf) at it. */
void packet_write_header(struct packet *packet, uint8_t *payload, const struct ip_fields *fields);
/* Makes the mbuf's first segment match `ip` and `end` again after either has moved. */
void packet_reframe(struct packet *packet);
/* Sets the datagram's size in its header. */
void packet_set_size(struct packet *packet, uint32_t size);

/* A packet with a payload of `size` bytes, to be filled in and then sealed. */
void packet_build(struct packet *packet, struct rte_mbuf *mbuf, const struct tuple *tuple,
                  uint32_t size, uint8_t ttl);
/* Computes the transport checksum. */
void packet_seal(struct packet *packet);
/* The transport checksum, if the protocol has one that addresses bear on and this piece has it. */
any_u16 *packet_checksum(const struct packet *packet);

struct segment {
    uint32_t seq, ack;
    uint16_t window;
    uint8_t flags;
    const struct tcp_options *options; /* may be NULL */
    const void *data;
    uint32_t data_size;
};

void packet_build_tcp(struct packet *packet, struct rte_mbuf *mbuf, const struct tuple *tuple,
                      const struct segment *segment);

enum icmp_complaint { COMPLAINT_TTL, COMPLAINT_TOO_BIG, COMPLAINT_PORT };

/* The most that an ICMP error may have after its IP header (RFC 1812, 4443). */
static inline unsigned icmp_error_room(enum family family)
{
    return (family == IPV4 ? IPV4_USUAL_MIN_MTU : IPV6_MIN_MTU) - ip_header_size(family);
}

/* An ICMP error from `src` that quotes as much of `offender` as there is room for. */
void packet_build_error(struct packet *packet, struct rte_mbuf *mbuf, const struct addr *src,
                        const struct packet *offender, enum icmp_complaint complaint, uint32_t mtu);

/* Turns an echo request into its reply, in place. */
void packet_reflect_echo(struct packet *packet);

/* An IP-in-IP tunnel, or with `dst_port` set, GUE. Its protocol is ignored. */
unsigned tunnel_overhead(enum family family, bool gue);
void packet_encapsulate(struct packet *packet, const struct tuple *tunnel, bool dont_fragment,
                        uint16_t id);
