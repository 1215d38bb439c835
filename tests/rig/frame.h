/* Writing and reading frames for tests. It shares only the headers' layout with weir's own code. */
#pragma once

#include "weir/net/tcp_options.h"
#include "weir/net/tuple.h"

enum { FRAME_MAX = 4200, GUE_PORT = 6080 };

struct frame {
    unsigned size;
    unsigned device;
    unsigned port; /* to or from the host */
    unsigned cut;  /* if set, it arrives as a chain of mbufs of this size */
    bool checked;  /* the NIC says that its IPv4 header checksum is right */
    uint8_t bytes[FRAME_MAX];
};

struct frames {
    struct frame *items;
    unsigned count, room;
};

/* An IP packet, field by field. */
struct packet_spec {
    struct tuple tuple; /* an ICMP error's has no ports */
    uint8_t ttl;        /* 0 is written as 64 */
    uint8_t tos;
    bool may_fragment;
    uint32_t id;
    unsigned padding; /* bytes of IPv4 options or of an IPv6 extension header, a multiple of 8 */
    /* A fragment has no transport header, and its `data` is its share of the datagram. */
    bool more;
    unsigned offset;

    uint32_t seq, ack;
    uint16_t window, urgent;
    uint8_t flags;
    uint8_t options[TCP_OPTIONS_MAX];
    unsigned options_size;

    bool no_checksum; /* UDP */
    uint8_t type, code;
    uint32_t word; /* of an ICMP message other than an echo */

    const uint8_t *data; /* NULL is written as a pattern */
    unsigned data_size;

    /* Only reading sets these. */
    const uint8_t *ip, *transport;
    unsigned size;
    bool sound; /* every checksum that the bytes suffice for is right */
};

struct frame *frames_add(struct frames *frames, const struct frame *frame);
void frame_copy(struct frame *to, const struct frame *from);
void frame_print(const char *title, const struct frame *frame);

void frame_begin(struct frame *frame, unsigned device, be16 type);
/* From a made-up station, to the MAC that the harness has on this device. */
void frame_write(struct frame *frame, unsigned device, const struct packet_spec *spec);
void frame_tag(struct frame *frame, uint16_t vlan);
void frame_seal_header(struct frame *frame);
/* Also mends the checksum of TCP, UDP or ICMP, if it finds one. */
void frame_seal(struct frame *frame);
/* Adds the fragments of a frame that has no padding, or itself if it fits. */
void frame_fragment(const struct frame *whole, unsigned mtu, uint32_t id, struct frames *pieces);

/* Where its payload begins, and of what type that is, after any VLAN tag. */
unsigned frame_link_size(const struct frame *frame);
unsigned frame_type(const struct frame *frame);
/* False if it is not IP, or ends within its headers. The spec points into the bytes. */
bool packet_spec_read(struct packet_spec *spec, const uint8_t *ip, unsigned size);
bool frame_read(const struct frame *frame, struct packet_spec *spec);
/* Takes fragments in order. True once `whole` is a datagram, which for any other frame is at once.
 */
bool frame_join(struct frame *whole, const struct frame *piece);
/* The packet within an ICMP error or a tunnel. */
bool packet_spec_inner(const struct packet_spec *spec, struct packet_spec *inner);
/* Checksums are right, in the packet and in whatever it holds. */
bool packet_spec_is_sound(const struct packet_spec *spec);

bool packet_spec_is_error(const struct packet_spec *spec);
uint8_t echo_type(enum family family, bool reply);
/* "Time exceeded" from the offender's destination. */
struct packet_spec packet_spec_error(const struct packet_spec *offender);

/* Appends an option whose value is `size` bytes from these numbers, if there is room. */
void packet_spec_add_option(struct packet_spec *spec, uint8_t kind, unsigned size, uint32_t first,
                            uint32_t second);
/* An option's value, or NULL. */
const uint8_t *packet_spec_option(const struct packet_spec *spec, uint8_t kind);

static inline uint32_t number_at(const uint8_t *at, unsigned size)
{
    uint32_t number = 0;

    while (size--)
        number = number << 8 | *at++;
    return number;
}

static inline void put_number(uint8_t *at, unsigned size, uint32_t number)
{
    for (; size; number >>= 8)
        at[--size] = number;
}

static inline uint8_t protocol_on_wire(const struct tuple *tuple)
{
    bool icmp6 = tuple->protocol == IPPROTO_ICMP && tuple_family(tuple) == IPV6;

    return icmp6 ? IPPROTO_ICMPV6 : tuple->protocol;
}

static inline bool is_fragment(const struct packet_spec *spec)
{
    return spec->more || spec->offset;
}

/* What a host says to a packet: a SYN-ACK, an ACK, or a datagram. */
static inline struct packet_spec packet_spec_answer(struct packet_spec heard)
{
    enum { ISN = 7000 };

    return (struct packet_spec){
        tuple_reversed(&heard.tuple), .seq = heard.flags & TCP_ACK ? heard.ack : ISN,
        .ack = heard.seq + heard.data_size + !!(heard.flags & (TCP_SYN | TCP_FIN)),
        .flags = heard.flags & TCP_ACK ? TCP_ACK : TCP_SYN | TCP_ACK};
}
