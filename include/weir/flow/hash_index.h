/* From tuples that have no record here to numbers. */
#pragma once

#include "weir/flow/store.h"
#include "weir/net/tuple.h"

#define HASH_ABSENT UINT64_MAX

struct hash_index {
    struct store store;
};

size_t hash_index_bytes(uint32_t capacity);
/* Does nothing if the index exists. */
bool hash_index_create(struct hash_index *index, uint32_t capacity, int socket,
                       struct random *random);
void hash_index_free(struct hash_index *index);

uint64_t hash_index_find(const struct hash_index *index, const struct tuple *tuple);
/* Overwrites the value of a tuple that is present. False when full. */
bool hash_index_add(struct hash_index *index, const struct tuple *tuple, uint64_t value);
void hash_index_remove(struct hash_index *index, const struct tuple *tuple);
