/* rte_hash under a keyed hash function. CRC's collisions would survive any seed. */
#pragma once

#include <rte_hash.h>

#include "weir/net/keyed_hash.h"
#include "weir/net/wire.h"

struct hash {
    struct rte_hash *table;
    struct hash_key key;
};

/* Keys are of 16, 32 or 48 bytes, which rte_hash compares with vector instructions. */
size_t hash_bytes(uint32_t capacity, unsigned key_size);
/* May run while the owner looks at `table`, which is set last. */
bool hash_create(struct hash *hash, uint32_t capacity, unsigned key_size, int socket,
                 struct random *random);
void hash_free(struct hash *hash);

static inline bool hash_exists(const struct hash *hash)
{
    return __atomic_load_n(&hash->table, __ATOMIC_ACQUIRE) != NULL;
}

static inline hash_sig_t hash_of(const struct hash *hash, const void *key, unsigned key_size)
{
    const any_u64 *words = key;
    uint64_t mixed = 0;

    for (unsigned i = 0; i < key_size / sizeof(*words); i += 2)
        mixed = hash_fold(words[i] ^ hash->key.words[0], words[i + 1] ^ hash->key.words[1] ^ mixed);
    return mixed ^ mixed >> 32;
}

#define HASH_ABSENT UINT64_MAX

static inline uint64_t hash_find(const struct hash *hash, const void *key, unsigned key_size)
{
    void *value;

    if (rte_hash_lookup_with_hash_data(hash->table, key, hash_of(hash, key, key_size), &value) < 0)
        return HASH_ABSENT;
    return (uintptr_t)value;
}

/* Overwrites the value of a key that is present. False when full. */
static inline bool hash_add(struct hash *hash, const void *key, unsigned key_size, uint64_t value)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): rte_hash stores values as pointers. */
    void *data = (void *)(uintptr_t)value;

    return rte_hash_add_key_with_hash_data(hash->table, key, hash_of(hash, key, key_size), data) ==
           0;
}

static inline void hash_remove(struct hash *hash, const void *key, unsigned key_size)
{
    rte_hash_del_key_with_hash(hash->table, key, hash_of(hash, key, key_size));
}
