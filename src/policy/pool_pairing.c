/* Shares a table's slots among a pool's addresses by consistent hashing. */
#include "weir/policy/pool_pairing.h"

#include <stdlib.h>

#include "weir/base/alloc.h"

static uint64_t mix(uint64_t value)
{
    return hash_fold(value ^ 0x452821e638d01377, GOLDEN_RATIO_64);
}

/*
 * In each round every address draws a slot and a ticket. The earliest draw wins a slot, and the
 * lower ticket a tie. No address's draws depend on another's.
 */
uint32_t *pool_pairing_build(const struct addr *addresses, uint32_t count)
{
    uint32_t *slots = xcalloc(PAIRING_SLOTS, sizeof(*slots));
    uint64_t *ranks = xcalloc(PAIRING_SLOTS, sizeof(*ranks)); /* 0 while it is vacant */

    for (uint64_t round = 1, vacant = PAIRING_SLOTS; vacant; round++) {
        for (uint32_t i = 0; i < count; i++) {
            uint64_t draw = mix(mix(pairing_hash(&addresses[i]) + round * GOLDEN_RATIO_64));
            uint64_t rank = round << 32 | (uint32_t)draw;
            uint32_t slot = hash_scale(draw >> 32, PAIRING_SLOTS);

            vacant -= !ranks[slot];
            if (!ranks[slot] || rank < ranks[slot]) {
                ranks[slot] = rank;
                slots[slot] = i;
            }
        }
    }
    free(ranks);
    return slots;
}
