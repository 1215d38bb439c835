/* Allocation that ends the process when memory runs out, for blocks, lists and buffers. */
#include "weir/base/alloc.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "weir/base/buffer.h"
#include "weir/base/list.h"
#include "weir/base/log.h"

static void *checked(void *memory)
{
    if (!memory) {
        log_error("out of memory");
        abort();
    }
    return memory;
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size));
}

void *xalloc_for_workers(size_t size)
{
    enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };
    size_t unit = size < HUGE_PAGE / 2 ? CACHE_LINE : HUGE_PAGE,
           whole = roundup(MAX(size, 1), unit);
    void *memory = checked(aligned_alloc(unit, whole));

    if (unit == HUGE_PAGE)
        madvise(memory, whole, MADV_HUGEPAGE);
    return memset(memory, 0, size);
}

void *xreallocarray(void *memory, size_t count, size_t size)
{
    return checked(reallocarray(memory, count ? count : 1, size));
}

void *xmemdup(const void *memory, size_t count, size_t size)
{
    void *copy = xcalloc(count, size);

    return count ? memcpy(copy, memory, count * size) : copy;
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void *room_for_one_more(void *items, size_t count, size_t size)
{
    if (!items || powerof2(count))
        items = xreallocarray(items, count ? 2 * count : 1, size);
    memset((char *)items + count * size, 0, size);
    return items;
}

void buffer_open(struct buffer *buffer)
{
    buffer->out = checked(open_memstream(&buffer->text, &buffer->size));
}

char *buffer_close(struct buffer *buffer)
{
    bool complete = !ferror(buffer->out);

    return checked(fclose(buffer->out) == 0 && complete ? buffer->text : NULL);
}
