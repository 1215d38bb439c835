#include "weir/flow/hash_index.h"

struct entry {
    struct tuple tuple;
    uint64_t value;
};

size_t hash_index_bytes(uint32_t capacity)
{
    return store_bytes(capacity, sizeof(struct entry));
}

bool hash_index_create(struct hash_index *index, uint32_t capacity, int socket,
                       struct random *random)
{
    return store_create_keyed(&index->store, capacity, sizeof(struct entry), sizeof(struct tuple),
                              socket, random);
}

void hash_index_free(struct hash_index *index)
{
    store_free(&index->store);
}

uint64_t hash_index_find(const struct hash_index *index, const struct tuple *tuple)
{
    const struct entry *entry = store_find(&index->store, tuple);

    return entry ? entry->value : HASH_ABSENT;
}

bool hash_index_add(struct hash_index *index, const struct tuple *tuple, uint64_t value)
{
    struct entry *entry = store_find(&index->store, tuple);

    if (!entry)
        entry = store_add(&index->store, tuple);
    if (entry)
        entry->value = value;
    return entry != NULL;
}

void hash_index_remove(struct hash_index *index, const struct tuple *tuple)
{
    struct entry *entry = store_find(&index->store, tuple);

    if (entry)
        store_remove(&index->store, entry);
}
