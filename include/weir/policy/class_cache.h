/* Answers of classify() that hold for many packets, worked out once for a snapshot. */
#pragma once

#include "weir/net/address.h"

struct route;
struct snapshot;

/* How packets pass between an external address and any address of a static rule. */
struct static_path {
    struct addr flip;          /* the bits in which the inside and outside prefixes differ */
    const struct route *route; /* to the inside; NULL if routes vary, or if there is no `in` */
    uint16_t in, out;          /* ports; `in` is PORT_NONE if each packet must be classified */

    bool checksum_neutral;
};

enum { CLASS_CACHE_BLOCKS = 1 << 16 };

struct class_cache {
    bool proxying;             /* some service answers with cookies */
    struct static_path *paths; /* by rule */
    /* A bit for each IPv4 /16 that holds only external addresses. */
    uint32_t external_blocks[CLASS_CACHE_BLOCKS / 32];
};

/* The last step of making a snapshot. */
void class_cache_make(struct snapshot *snapshot);
void class_cache_free(struct class_cache *class_cache);

/* An external address is a routable address known only to routes, or to a rule for every source. */
bool class_cache_is_external(const struct snapshot *snapshot, struct addr addr);

/* True for most IPv4 external addresses, and for nothing else. */
static inline bool in_external_block(const struct class_cache *class_cache, const struct addr *addr)
{
    uint32_t block = ntohl(addr_ipv4(addr)) >> 16;

    return addr_family(addr) == IPV4 && class_cache->external_blocks[block / 32] >> block % 32 & 1;
}
