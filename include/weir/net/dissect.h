/* What a network card or tcpdump would make of a frame. It judges nothing: that is the engine's. */
#pragma once

#include "weir/net/tuple.h"
#include "weir/net/wire.h"

struct dissection {
    uint16_t ether_type; /* within any tags */
    uint16_t vlan;       /* of the outer tag, or 0 */
    bool has_addresses;  /* IP, or ARP */
    bool has_ports;      /* whole TCP or UDP, not a fragment */
    bool fragment;
    uint8_t tcp_flags;
    bool has_numbers; /* a whole TCP header, from which the next four come */
    uint32_t seq, ack;
    uint16_t window, data_size;
    struct tuple tuple;
    size_t size; /* after the Ethernet header */
};

/* `payload` follows an Ethernet header of this type. */
struct dissection dissect(uint16_t ether_type, const uint8_t *payload, size_t size);
struct dissection dissect_frame(const uint8_t *frame, size_t size);
/* Likewise, for a frame of which only the start was kept. */
struct dissection dissect_part(const uint8_t *frame, size_t kept, size_t size);

/* One of its addresses, with the port if it has ports. */
struct text dissection_end(const struct dissection *dissection, const struct addr *addr, be16 port);

struct dissection_text {
    char text[288];
};

struct dissection_text dissection_text(const struct dissection *dissection);
