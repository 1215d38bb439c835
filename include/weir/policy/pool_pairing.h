/*
 * Which address of a pool a FULLNAT client is paired with. That depends only on the client's
 * address and on the set of the pool's, so all workers, services, nodes and restarts agree without
 * any state.
 */
#pragma once

#include "weir/net/keyed_hash.h"
#include "weir/policy/snapshot.h"

enum { PAIRING_SLOTS = 4096 };

/*
 * Gives each slot the index of an address. One that is added takes slots from the others, and none
 * passes between those. The caller frees the table.
 */
uint32_t *pool_pairing_build(const struct addr *addresses, uint32_t count);

static inline uint64_t pairing_hash(const struct addr *addr)
{
    return hash_fold(hash_fold(addr->halves[0] ^ GOLDEN_RATIO_64, GOLDEN_RATIO_64) ^
                         addr->halves[1],
                     GOLDEN_RATIO_64);
}

/* An index among the pool's addresses of the family. */
static inline uint32_t pool_paired_with(const struct pool *pool, enum family family,
                                        const struct addr *client)
{
    const uint32_t *slots = pool->pairing[family];

    return slots ? slots[(pairing_hash(client) >> 32) % PAIRING_SLOTS] : 0;
}
