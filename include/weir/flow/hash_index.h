/* From keys to numbers, by rte_hash. A key is whole 64-bit words, with no padding. */
#pragma once

#include "weir/net/keyed_hash.h"
#include "weir/net/wire.h"

#define HASH_ABSENT UINT64_MAX

struct hash_index {
    struct rte_hash *hash;
    struct hash_key secret;
    uint32_t key_size, capacity;
};

size_t hash_index_bytes(uint32_t capacity, size_t key_size);
/* Does nothing if the index exists. */
bool hash_index_create(struct hash_index *index, uint32_t capacity, size_t key_size, int socket,
                       struct random *random);
void hash_index_free(struct hash_index *index);

uint64_t hash_index_find(const struct hash_index *index, const void *key);
/* Overwrites the value of a key that is present. False when full. */
bool hash_index_add(struct hash_index *index, const void *key, uint64_t value);
void hash_index_remove(struct hash_index *index, const void *key);

/* In place of rte_hash's CRC, whose collisions survive any seed. Use the high bits. */
static inline uint64_t hash_index_hash(const struct hash_index *index, const any_u64 *key)
{
    uint64_t hash = 0;

    for (unsigned i = 0; i < index->key_size / sizeof(*key); i++)
        hash = hash_fold(key[i] ^ index->secret.words[0], hash ^ index->secret.words[1]);
    return hash * GOLDEN_RATIO_64;
}
