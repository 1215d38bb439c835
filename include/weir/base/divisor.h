/* The greatest common divisor, which C's library lacks. */
#pragma once

#include <stdint.h>

static inline uint64_t gcd(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}
