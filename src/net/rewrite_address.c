/* Addresses that are made from others (RFC 6052, 6296). */
#include "weir/net/rewrite.h"

/* Where each byte of the IPv4 address lies. Byte 8 is reserved. */
static unsigned embedded_at(const struct prefix *prefix, unsigned index)
{
    unsigned at = prefix->length / 8 + index;

    return prefix->length < IPV4_MAPPED_BITS && at >= 8 ? at + 1 : at;
}

struct addr addr_embed(const struct prefix *prefix, const struct addr *ipv4)
{
    struct addr ipv6 = addr_masked(&prefix->addr, prefix->length);

    for (unsigned i = 0; i < sizeof(be32); i++)
        ipv6.bytes[embedded_at(prefix, i)] = addr_wire(ipv4, IPV4)[i];
    return ipv6;
}

struct addr addr_extract(const struct prefix *prefix, const struct addr *ipv6)
{
    struct addr ipv4 = addr_from_ipv4(0);

    for (unsigned i = 0; i < sizeof(be32); i++)
        ipv4.bytes[IPV4_MAPPED_BITS / 8 + i] = ipv6->bytes[embedded_at(prefix, i)];
    return ipv4;
}

/* The subnet word behind a /48 or shorter; else the identifier's first word that may change. */
bool addr_neutralise(struct addr *addr, unsigned length, uint64_t sum_before)
{
    any_u16 *words = (any_u16 *)addr->bytes;
    unsigned at = length <= 48 ? 3 : 4, last = length <= 48 ? 3 : 7;

    while (at <= last && words[at] == 0xffff)
        at++;
    if (at > last)
        return false;

    uint16_t word =
        ~checksum_changed(~words[at], sum_change(sum_bytes(addr, sizeof(*addr)), sum_before));

    words[at] = word == 0xffff ? 0 : word;
    return true;
}
