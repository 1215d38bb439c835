/* Reshaping TCP segments. Those that cut data need the segment in one mbuf. */
#pragma once

#include "weir/net/packet.h"
#include "weir/net/tcp_options.h"

/*
 * Puts an option first, whose size is a multiple of 4 and at most 24. For room it may drop all but
 * the timestamp and the first SACK blocks.
 */
void segment_insert_option(struct packet *packet, const uint8_t *option, unsigned size);

/* Lowers the MSS that a SYN names. */
void segment_clamp_mss(struct packet *packet, uint16_t mss);

/* Keeps the first `size` bytes of data. A FIN goes with the rest. */
void segment_truncate(struct packet *packet, uint32_t size);

/* As segment_truncate(), but the rest becomes a segment of its own in `mbuf`. */
void segment_split(struct packet *packet, uint32_t size, struct packet *rest,
                   struct rte_mbuf *mbuf);
