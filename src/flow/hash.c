#include "weir/flow/hash.h"

#include <stdio.h>

enum { ENTRIES_MIN = 64, LOAD_PERCENT_MAX = 85, BUCKET_BYTES_PER_ENTRY = 8, FIXED_BYTES = 8192 };

/*
 * rte_hash has buckets for the next power of two, and inserts slow down and then fail as those
 * fill. One entry more than a power of two doubles the buckets without doubling the keys.
 */
static uint32_t entries_for(uint32_t capacity)
{
    uint64_t slots = rte_align64pow2(RTE_MAX(capacity, (uint32_t)ENTRIES_MIN));

    if (capacity * 100ULL > slots * LOAD_PERCENT_MAX)
        return slots + 1;
    return RTE_MAX(capacity, (uint32_t)ENTRIES_MIN);
}

static size_t key_store_bytes(uint32_t capacity, unsigned key_size)
{
    return (entries_for(capacity) + (size_t)1) * RTE_ALIGN_CEIL(sizeof(void *) + key_size, 16);
}

size_t hash_bytes(uint32_t capacity, unsigned key_size)
{
    uint64_t entries = entries_for(capacity);

    return FIXED_BYTES + key_store_bytes(capacity, key_size) +
           rte_align64pow2(entries) * BUCKET_BYTES_PER_ENTRY +
           rte_align64pow2(entries + 1) * sizeof(uint32_t);
}

bool hash_create(struct hash *hash, uint32_t capacity, unsigned key_size, int socket,
                 struct random *random)
{
    char name[RTE_HASH_NAMESIZE];

    /* Offsets into the key store have 32 bits in DPDK 22.11. */
    if (key_store_bytes(capacity, key_size) > UINT32_MAX)
        return false;
    snprintf(name, sizeof(name), "%p", (void *)hash);
    hash->key = (struct hash_key){{random_next(random)}};
    hash->key.words[1] = random_next(random);

    struct rte_hash *table = rte_hash_create(&(struct rte_hash_parameters){
        .name = name, .entries = entries_for(capacity), .key_len = key_size, .socket_id = socket});

    __atomic_store_n(&hash->table, table, __ATOMIC_RELEASE);
    return table != NULL;
}

void hash_free(struct hash *hash)
{
    rte_hash_free(hash->table);
    hash->table = NULL;
}
