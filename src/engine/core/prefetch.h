/* A prefetch waits for its page walk, and only those of a tight loop overlap. So they are listed.
 */
#pragma once

#include <rte_common.h>

#include "weir/flow/tag_index.h"

/* Enough for ten for each packet of a burst, or eight for each message of a turn. */
enum { PREFETCHES_MAX = 1024 };

struct prefetches {
    unsigned count;
    const void *lines[PREFETCHES_MAX];
};

static inline void prefetch_later(struct prefetches *list, const void *line)
{
    list->lines[list->count++ % PREFETCHES_MAX] = line;
}

static inline void prefetch_bucket_later(struct prefetches *list, const struct tag_index *index,
                                         struct hash_slot slot)
{
    prefetch_later(list, &index->buckets[slot.bucket]);
}

static inline void prefetch_all(const struct prefetches *list)
{
    for (unsigned i = 0, count = RTE_MIN(list->count, (unsigned)PREFETCHES_MAX); i < count; i++)
        __builtin_prefetch(list->lines[i], 1);
}
