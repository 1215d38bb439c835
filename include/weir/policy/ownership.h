/* Which worker owns a tuple: ordinary RSS, computed the same way in software. */
#pragma once

#include "weir/net/tuple.h"

enum { RSS_KEY_SIZE = 64, RETA_SIZE = 128, RSS_INPUT_MAX = 36 };

/* A NIC takes as many leading bytes as it has room for; only the first 40 bear on a hash. */
extern const uint8_t rss_key[RSS_KEY_SIZE];

struct ownership {
    unsigned workers;
    uint8_t reta[RETA_SIZE]; /* a larger NIC table repeats this one */
    /* What each value of each input byte adds to the RETA index. Toeplitz is linear. */
    uint8_t terms[RSS_INPUT_MAX][256];
};

void ownership_init(struct ownership *ownership, unsigned workers);
/* Makes the RETA repeat after `size` slots, a power of two, for a NIC that holds no more. */
void ownership_narrow(struct ownership *ownership, unsigned size);

/* What some bytes of the input, from a position on, add to the RETA index. */
static inline unsigned ownership_sum(const struct ownership *ownership, unsigned position,
                                     const void *input, unsigned size)
{
    const uint8_t *bytes = input;
    uint8_t slot = 0;

#pragma GCC unroll 36
    for (unsigned i = 0; i < size; i++)
        slot ^= ownership->terms[position + i][bytes[i]];
    return slot;
}

/* What ownership_sum() gives for a destination address, under any RETA. */
uint8_t ownership_destination_term(const struct addr *addr);

/* The tuple's place in the RETA. Ports count for TCP and UDP only, as in a NIC. */
unsigned ownership_slot(const struct ownership *ownership, const struct tuple *tuple);

static inline unsigned ownership_of(const struct ownership *ownership, const struct tuple *tuple)
{
    return ownership->workers == 1 ? 0 : ownership->reta[ownership_slot(ownership, tuple)];
}
