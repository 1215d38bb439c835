/*
 * Linked in place of DPDK's allocator, so that a sanitizer sees the bounds of each table, and so
 * that a new box does not cost the clearing of tables that it hardly touches.
 */
#include "heap.h"

#include <limits.h>
#include <stdlib.h>

#include <rte_malloc.h>

#include "unit/unit.h"

struct heap heap = {.allowance = UINT_MAX};

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names. */
__typeof__(rte_malloc_socket) __wrap_rte_malloc_socket, __wrap_rte_zmalloc_socket;
__typeof__(rte_calloc_socket) __wrap_rte_calloc_socket;
__typeof__(rte_free) __wrap_rte_free;

/* The block that calloc() gave is noted just before the aligned one. */
void *__wrap_rte_zmalloc_socket(const char *type __rte_unused, size_t size, unsigned align,
                                int socket __rte_unused)
{
    if (!heap.allowance)
        return NULL;
    heap.allowance -= heap.allowance != UINT_MAX;
    align = RTE_MAX(align, (unsigned)RTE_CACHE_LINE_SIZE);

    char *block = xcalloc(1, size + align);
    void **memory = (void **)(block + align - (uintptr_t)block % align);

    memory[-1] = block;
    heap.blocks++;
    return memory;
}

void *__wrap_rte_malloc_socket(const char *type, size_t size, unsigned align, int socket)
{
    return __wrap_rte_zmalloc_socket(type, size, align, socket);
}

void *__wrap_rte_calloc_socket(const char *type, size_t count, size_t size, unsigned align,
                               int socket)
{
    return __wrap_rte_zmalloc_socket(type, count * size, align, socket);
}

void __wrap_rte_free(void *memory)
{
    if (!memory)
        return;
    heap.blocks--;
    free(((void **)memory)[-1]);
}
/* NOLINTEND(bugprone-reserved-identifier) */
