/* Choices that come from a seed, or from a fuzzer's bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dice {
    uint64_t state;
    const uint8_t *bytes; /* if set, these decide; once they are used up, every roll is zero */
    size_t left;
};

static inline uint32_t roll(struct dice *dice, uint32_t limit)
{
    uint64_t value = 0;

    if (!dice->bytes) {
        /* SplitMix64 */
        value = dice->state += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
        value = (value ^ value >> 27) * 0x94d049bb133111eb;
        return (value ^ value >> 31) % limit;
    }
    for (uint32_t range = limit - 1; range && dice->left; range >>= 8, dice->left--)
        value = value << 8 | *dice->bytes++;
    return value % limit;
}

/* A roll of zero is the ordinary case, so that a short input is a quiet one. */
static inline bool one_in(struct dice *dice, uint32_t odds)
{
    return roll(dice, odds) == odds - 1;
}

#define PICK(dice, array) ((array)[roll(dice, sizeof(array) / sizeof((array)[0]))])
