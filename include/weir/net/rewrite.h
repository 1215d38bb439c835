/* Changing packets in place. Checksums are updated: one that was wrong stays wrong by as much. */
#pragma once

#include "weir/net/packet.h"

/* Gives the packet another tuple, of either family. Not for ICMP errors. */
void packet_rewrite(struct packet *packet, const struct tuple *to);

/*
 * Makes an ICMP error travel the tuple `to`, and come from `sender`. The quoted TCP sequence number
 * is lowered by `seq_offset`. False if the other family has no such error.
 */
bool packet_rewrite_error(struct packet *packet, const struct tuple *to, const struct addr *sender,
                          uint32_t seq_offset);

/* Sets both addresses, of the packet's own family. */
void packet_readdress(struct packet *packet, const struct addr *src, const struct addr *dst);
/* Adds a change to the transport checksum, if the packet has one. */
void packet_change_checksum(struct packet *packet, int64_t change);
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

/* Changes one word so that the address has its old sum (RFC 6296). Fails if none may change. */
bool addr_neutralise(struct addr *addr, unsigned length, uint64_t sum_before);

/* Moves an address from one prefix to another of its length. */
static inline bool addr_move(struct addr *addr, const struct prefix *to, bool neutral)
{
    struct addr mask = addr_mask(to->length), before = *addr;

    for (unsigned i = 0; i < RTE_DIM(addr->halves); i++)
        addr->halves[i] ^= (addr->halves[i] ^ to->addr.halves[i]) & mask.halves[i];
    return !neutral || addr_neutralise(addr, to->length, sum_bytes(&before, sizeof(before)));
}

/* The MTU that an ICMP error reports, or zero if it is about something else. */
uint32_t packet_error_mtu(const struct packet *error);
