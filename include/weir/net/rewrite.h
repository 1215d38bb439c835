/* Changing packets in place. Checksums are updated: one that was wrong stays wrong by as much. */
#pragma once

#include "weir/net/packet.h"

/* Gives the packet another tuple, of either family. Not for ICMP errors. */
void packet_rewrite(struct packet *packet, const struct tuple *to);

/*
 * Makes an ICMP error travel the tuple `to`, and come from `sender`. The quoted TCP sequence number
 * is lowered by `seq_shift`. False if the other family has no such error.
 */
bool packet_rewrite_error(struct packet *packet, const struct tuple *to, const struct addr *sender,
                          uint32_t seq_shift);

/* Sets both addresses, of the packet's own family. */
void packet_readdress(struct packet *packet, const struct addr *src, const struct addr *dst);
/* Adds a change to the transport checksum, if the packet has one. */
void packet_change_checksum(struct packet *packet, uint64_t change);
void packet_decrement_ttl(struct packet *packet);
void packet_set_ecn(struct packet *packet, uint8_t ecn);
void packet_set_ipv4_id(struct packet *packet, uint16_t id);
/* Clears an IPv4 packet's DF. */
void packet_allow_fragments(struct packet *packet);

/* RFC 7915 lets routers fragment what an IPv6 sender could not have made smaller. */
static inline bool translated_dont_fragment(uint32_t ipv4_size)
{
    return ipv4_size > IPV6_MIN_MTU - (sizeof(struct ipv6) - sizeof(struct ipv4));
}

/* IPv4 addresses within a NAT64 prefix (RFC 6052). */
struct addr addr_embed(const struct prefix *prefix, const struct addr *ipv4);
struct addr addr_extract(const struct prefix *prefix, const struct addr *ipv6);

/*
 * Moves an address from one prefix to another of its length. `neutral` also changes one word so
 * that its sum stays the same (RFC 6296), and fails for the few addresses where none can change.
 */
bool addr_move(struct addr *addr, const struct prefix *to, bool neutral);

/* The MTU that an ICMP error reports, or zero if it is about something else. */
uint32_t packet_error_mtu(const struct packet *error);
