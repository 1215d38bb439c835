/* Arrays that know their length, and grow. */
#pragma once

#include <stdlib.h>

#define LIST(type)    \
    struct {          \
        type *items;  \
        size_t count; \
    }

/*
 * Grows a LIST by one zeroed item and gives its address. Room doubles at each power of two, so a
 * list that was allocated in another way must have that much.
 */
#define APPEND(list)                                                                      \
    ((list).items = room_for_one_more((list).items, (list).count, sizeof(*(list).items)), \
     &(list).items[(list).count++])

/* An empty list may have no array, which qsort() does not allow. */
#define SORT(list, compare) \
    ((list).count ? qsort((list).items, (list).count, sizeof(*(list).items), compare) : (void)0)

void *room_for_one_more(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
