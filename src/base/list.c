#include "weir/base/list.h"

#include <string.h>
#include <sys/param.h>

#include "weir/base/alloc.h"

void *room_for_one_more(void *items, size_t count, size_t size)
{
    if (!items || powerof2(count))
        items = xreallocarray(items, count ? 2 * count : 1, size);
    memset((char *)items + count * size, 0, size);
    return items;
}
