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

void index_free(struct tuple_index *index)
{
    for (enum family family = IPV4; family < FAMILIES; family++)
        hash_free(&index->by_family[family]);
}
