/* From tuples that have no record here to numbers. */
#pragma once

#include "weir/flow/store.h"
#include "weir/net/tuple.h"

#define INDEX_ABSENT UINT64_MAX

struct tuple_index {
    struct store store;
};

size_t index_bytes(uint32_t capacity);
/* Does nothing if the index exists. */
bool index_create(struct tuple_index *index, uint32_t capacity, int socket, struct random *random);
void index_free(struct tuple_index *index);

uint64_t index_find(const struct tuple_index *index, const struct tuple *tuple);
/* Overwrites the value of a tuple that is present. False when full. */
bool index_add(struct tuple_index *index, const struct tuple *tuple, uint64_t value);
void index_remove(struct tuple_index *index, const struct tuple *tuple);
