#include "weir/flow/index.h"

struct entry {
    struct tuple tuple;
    uint64_t value;
};

size_t index_bytes(uint32_t capacity)
{
    return store_bytes(capacity, sizeof(struct entry));
}

bool index_create(struct tuple_index *index, uint32_t capacity, int socket, struct random *random)
{
    return store_create_keyed(&index->store, capacity, sizeof(struct entry), sizeof(struct tuple),
                              socket, random);
}

void index_free(struct tuple_index *index)
{
    store_free(&index->store);
}

uint64_t index_find(const struct tuple_index *index, const struct tuple *tuple)
{
    const struct entry *entry = store_find(&index->store, tuple);

    return entry ? entry->value : INDEX_ABSENT;
}

bool index_add(struct tuple_index *index, const struct tuple *tuple, uint64_t value)
{
    struct entry *entry = store_find(&index->store, tuple);

    if (!entry)
        entry = store_add(&index->store, tuple);
    if (entry)
        entry->value = value;
    return entry != NULL;
}

void index_remove(struct tuple_index *index, const struct tuple *tuple)
{
    struct entry *entry = store_find(&index->store, tuple);

    if (entry)
        store_remove(&index->store, entry);
}
