/* Choices that come from a seed, or from a fuzzer's bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rng {
    uint64_t state;
    const uint8_t *bytes; /* if set, these decide; once they are used up, every draw is zero */
    size_t left;
};

static inline uint32_t rng_below(struct rng *rng, uint32_t limit)
{
    uint64_t value = 0;

    if (!rng->bytes) {
        /* SplitMix64 */
        value = rng->state += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
        value = (value ^ value >> 27) * 0x94d049bb133111eb;
        return (value ^ value >> 31) % limit;
    }
    for (uint32_t range = limit - 1; range && rng->left; range >>= 8, rng->left--)
        value = value << 8 | *rng->bytes++;
    return value % limit;
}

/* A draw of zero is the ordinary case, so that a short input is a quiet one. */
static inline bool one_in(struct rng *rng, uint32_t odds)
{
    return rng_below(rng, odds) == odds - 1;
}

#define PICK(rng, array) ((array)[rng_below(rng, sizeof(array) / sizeof((array)[0]))])
