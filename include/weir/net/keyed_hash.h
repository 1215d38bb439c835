/* Hashes that an outsider cannot predict, and a generator of random numbers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct hash_key {
    uint64_t words[2];
};

/* SipHash-2-4, for results that outsiders get to see or that nodes must agree on. */
uint64_t siphash(const struct hash_key *key, const void *data, size_t size);

/* The folded 128-bit product. With secrets in both factors it makes a quick table hash. */
static inline uint64_t hash_fold(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ULL

/* Maps a 32-bit hash evenly onto [0, range) without a division. */
static inline uint32_t hash_scale(uint32_t hash, uint32_t range)
{
    return (uint32_t)(((uint64_t)hash * range) >> 32);
}

/* SipHash over a counter: ports and sequence numbers that were seen do not reveal the next. */
struct random {
    struct hash_key key;
    uint64_t counter;
};

static inline uint64_t random_next(struct random *random)
{
    random->counter++;
    return siphash(&random->key, &random->counter, sizeof(random->counter));
}

static inline struct hash_key random_key(struct random *random)
{
    uint64_t first = random_next(random);

    return (struct hash_key){{first, random_next(random)}};
}
