/* Sizes and creates an rte_hash, and gives it a keyed hash with each call. */
#include "weir/flow/hash_index.h"

#include <stdio.h>

#include <rte_common.h>
#include <rte_hash.h>

/* An insertion into nearly full buckets would search a thousand of them for room. */
static uint32_t entries_for(uint32_t capacity)
{
    return capacity + capacity / 8 + 8;
}

/* rte_hash does not tell what it will take, so tests/engine/test_store.c checks this. */
size_t hash_index_bytes(uint32_t capacity, size_t key_size)
{
    /* Each of a power of two of places has 8 bytes of bucket, 8 of overflow and 5 of free lists. */
    enum { BYTES_A_PLACE = 21, KEY_ALIGNMENT = 16, HEADER_BYTES = 4096 };
    size_t slots = entries_for(capacity) + 1;

    return rte_align64pow2(slots) * BYTES_A_PLACE +
           slots * RTE_ALIGN_CEIL(sizeof(void *) + key_size, KEY_ALIGNMENT) + HEADER_BYTES;
}

bool hash_index_create(struct hash_index *index, uint32_t capacity, size_t key_size, int socket,
                       struct random *random)
{
    char name[RTE_HASH_NAMESIZE];
    /* With overflow buckets it has room for any keys, up to its size. */
    struct rte_hash_parameters parameters = {.name = name,
                                             .entries = entries_for(capacity),
                                             .key_len = key_size,
                                             .socket_id = socket,
                                             .extra_flag = RTE_HASH_EXTRA_FLAGS_EXT_TABLE};

    if (index->hash)
        return true;
    snprintf(name, sizeof(name), "%p", (void *)index);
    *index =
        (struct hash_index){rte_hash_create(&parameters), random_key(random), key_size, capacity};
    return index->hash != NULL;
}

void hash_index_free(struct hash_index *index)
{
    rte_hash_free(index->hash);
    index->hash = NULL;
}

uint64_t hash_index_find(const struct hash_index *index, const void *key)
{
    void *value = (void *)HASH_ABSENT;

    rte_hash_lookup_with_hash_data(index->hash, key, hash_index_hash(index, key) >> 32, &value);
    return (uintptr_t)value;
}

bool hash_index_add(struct hash_index *index, const void *key, uint64_t value)
{
    if ((uint32_t)rte_hash_count(index->hash) == index->capacity &&
        hash_index_find(index, key) == HASH_ABSENT)
        return false;
    return rte_hash_add_key_with_hash_data(index->hash, key, hash_index_hash(index, key) >> 32,
                                           (void *)value) == 0;
}

void hash_index_remove(struct hash_index *index, const void *key)
{
    rte_hash_del_key_with_hash(index->hash, key, hash_index_hash(index, key) >> 32);
}
