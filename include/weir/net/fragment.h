/* Cutting datagrams into fragments, and mending the header of one that is reassembled. */
#pragma once

#include "weir/net/packet.h"

enum { FRAGMENT_UNIT = 8 };

/* Where in a fragment its share of the datagram begins. */
uint32_t fragment_data_at(const struct packet *fragment);
uint32_t fragment_id(const struct packet *fragment);

/* Makes the headers of a first fragment those of a datagram with `data_size` bytes after them. */
void fragment_make_whole(struct packet *first, uint32_t data_size);

struct fragmenter {
    const struct packet *packet; /* may be a chain, or an IPv4 fragment */
    uint32_t mtu;
    uint32_t ipv6_id;
    uint32_t done; /* start at zero */
};

/* False if the headers that every fragment repeats would take more than half of it. */
bool fragmenter_fits(const struct fragmenter *fragmenter);
/* Copies the next fragment into an empty mbuf. True if more follow. */
bool fragmenter_next(struct fragmenter *fragmenter, struct rte_mbuf *mbuf);
