/* Creates an index of tags, and removes its entries. */
#include "weir/flow/tag_index.h"

#include <rte_malloc.h>

/* Half full at most, so that about one entry in a hundred lies beyond its own bucket. */
static uint32_t buckets_for(uint32_t capacity)
{
    return capacity / (TAGS_A_BUCKET / 2) + 1;
}

size_t tag_index_bytes(uint32_t capacity)
{
    return buckets_for(capacity) * sizeof(struct tag_bucket);
}

bool tag_index_create(struct tag_index *index, uint32_t capacity, int socket)
{
    index->size = buckets_for(capacity);
    index->buckets = rte_zmalloc_socket("index", tag_index_bytes(capacity), 0, socket);
    return index->buckets != NULL;
}

void tag_index_free(struct tag_index *index)
{
    rte_free(index->buckets);
    index->buckets = NULL;
}

void tag_index_remove(struct tag_index *index, struct hash_slot place, uint32_t value)
{
    struct tag_search search = tag_search_begin(index, place);

    for (uint32_t found; (found = tag_search_next(index, &search)) != value;)
        if (found == TAG_ABSENT)
            return;

    struct tag_bucket *bucket = &index->buckets[search.at.bucket];
    /* The search has passed over these matches, and the last of them is the one that it gave. */
    uint32_t visited = tag_bucket_matches(bucket, place.tag) & ~search.matches;

    bucket->tags[(31 - __builtin_clz(visited)) / 2] = 0;
    for (uint32_t at = place.bucket; at != search.at.bucket; at = tag_bucket_after(index, at))
        index->buckets[at].passed--;
}
