/* From tuples that have no record to numbers. IPv4 has its own hash, and pays for no long keys. */
#pragma once

#include "weir/flow/hash.h"
#include "weir/net/tuple.h"

struct tuple_index {
    struct hash by_family[FAMILIES];
};

/* Addresses as in a header, then ports, then the protocol. */
struct index_key {
    uint64_t words[6];
};

static inline unsigned index_key_size(enum family family)
{
    return family == IPV4 ? 16 : sizeof(struct index_key);
}

static inline void index_key_fill(struct index_key *key, enum family family, const void *src,
                                  const void *dst, const void *ports, uint8_t protocol)
{
    uint64_t last = *(const any_u32 *)ports | (uint64_t)protocol << 32;

    if (family == IPV4) {
        key->words[0] = *(const any_u32 *)src | (uint64_t) * (const any_u32 *)dst << 32;
        key->words[1] = last;
        return;
    }
    memcpy(&key->words[0], src, sizeof(struct addr));
    memcpy(&key->words[2], dst, sizeof(struct addr));
    key->words[4] = last;
    key->words[5] = 0;
}

/* HASH_ABSENT also for a family that has no hash. */
uint64_t index_find(const struct tuple_index *index, const struct tuple *tuple);
bool index_add(struct tuple_index *index, const struct tuple *tuple, uint64_t value);
void index_remove(struct tuple_index *index, const struct tuple *tuple);
void index_free(struct tuple_index *index);
