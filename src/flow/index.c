#include "weir/flow/index.h"

static inline enum family key_of(const struct tuple *tuple, struct index_key *key)
{
    enum family family = tuple_family(tuple);

    index_key_fill(key, family, addr_wire(&tuple->src, family), addr_wire(&tuple->dst, family),
                   &tuple->src_port, tuple->protocol);
    return family;
}

uint64_t index_find(const struct tuple_index *index, const struct tuple *tuple)
{
    struct index_key key;
    enum family family = key_of(tuple, &key);
    const struct hash *hash = &index->by_family[family];

    return hash_exists(hash) ? hash_find(hash, &key, index_key_size(family)) : HASH_ABSENT;
}

bool index_add(struct tuple_index *index, const struct tuple *tuple, uint64_t value)
{
    struct index_key key;
    enum family family = key_of(tuple, &key);
    struct hash *hash = &index->by_family[family];

    return hash_exists(hash) && hash_add(hash, &key, index_key_size(family), value);
}

void index_remove(struct tuple_index *index, const struct tuple *tuple)
{
    struct index_key key;
    enum family family = key_of(tuple, &key);

    hash_remove(&index->by_family[family], &key, index_key_size(family));
}

/* rte_hash has no prefetch, but a bulk lookup has that effect. */
void index_warm(const struct tuple_index *index, const struct tuple *tuples, size_t stride,
                unsigned count)
{
    struct index_key keys[RTE_HASH_LOOKUP_BULK_MAX] = {0};
    const void *key_at[FAMILIES][RTE_HASH_LOOKUP_BULK_MAX];
    hash_sig_t hashes[FAMILIES][RTE_HASH_LOOKUP_BULK_MAX];
    int32_t positions[RTE_HASH_LOOKUP_BULK_MAX];
    unsigned counts[FAMILIES] = {0};

    for (unsigned i = 0; i < count; i++) {
        enum family family =
            key_of((const struct tuple *)((const char *)tuples + i * stride), &keys[i]);

        key_at[family][counts[family]] = &keys[i];
        hashes[family][counts[family]++] =
            hash_of(&index->by_family[family], &keys[i], index_key_size(family));
    }
    for (enum family family = IPV4; family < FAMILIES; family++)
        if (counts[family] && hash_exists(&index->by_family[family]))
            rte_hash_lookup_with_hash_bulk(index->by_family[family].table, key_at[family],
                                           hashes[family], counts[family], positions);
}

void index_free(struct tuple_index *index)
{
    for (enum family family = IPV4; family < FAMILIES; family++)
        hash_free(&index->by_family[family]);
}
