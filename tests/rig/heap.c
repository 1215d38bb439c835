/*
 * Linked in place of DPDK's allocator, so that a sanitizer sees the bounds of each table, and so
 * that a new harness does not cost the clearing of tables that it hardly touches.
 */
#include "heap.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rte_hash.h>
#include <rte_malloc.h>

#include "unit/unit.h"

enum { LARGE = 128 << 10 };

/* Stands just before the memory that is given out. */
struct origin {
    void *block;
    size_t mapped; /* or 0, if the block is from calloc() */
};

struct heap heap = {.allowance = UINT_MAX};

static struct origin *origin_of(void *memory)
{
    return (struct origin *)memory - 1;
}

static void *allocate(size_t size, unsigned align)
{
    char *block = xcalloc(1, size + align), *memory = block + align - (uintptr_t)block % align;

    *origin_of(memory) = (struct origin){block, 0};
    return memory;
}

/* ASan would fill in the shadow of the whole table twice. Here a page on each side guards it. */
static void *map(size_t size, unsigned align)
{
    size_t page = getpagesize(), inner = RTE_ALIGN_CEIL(size + align, page);
    char *block = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (block == MAP_FAILED || mprotect(block + page, inner, PROT_READ | PROT_WRITE) != 0)
        fail_msg("no memory for a table of %zu bytes", size);

    char *memory = block + page + inner - RTE_ALIGN_CEIL(size, align);

    *origin_of(memory) = (struct origin){block, inner + 2 * page};
    return memory;
}

static bool count_block(void)
{
    if (!heap.allowance)
        return false;
    heap.allowance -= heap.allowance != UINT_MAX;
    heap.blocks++;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names. */
__typeof__(rte_malloc_socket) __wrap_rte_malloc_socket, __wrap_rte_zmalloc_socket;
__typeof__(rte_calloc_socket) __wrap_rte_calloc_socket;
__typeof__(rte_free) __wrap_rte_free;
__typeof__(rte_hash_create) __wrap_rte_hash_create, __real_rte_hash_create;
__typeof__(rte_hash_free) __wrap_rte_hash_free, __real_rte_hash_free;

void *__wrap_rte_zmalloc_socket(const char *type __rte_unused, size_t size, unsigned align,
                                int socket __rte_unused)
{
    if (!count_block())
        return NULL;
    align = RTE_MAX(align, (unsigned)RTE_CACHE_LINE_SIZE);
    return size < LARGE ? allocate(size, align) : map(size, align);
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

    struct origin origin = *origin_of(memory);

    if (origin.mapped)
        munmap(origin.block, origin.mapped);
    else
        free(origin.block);
}

/* A hash takes the EAL's own memory, and counts as one block. */
struct rte_hash *__wrap_rte_hash_create(const struct rte_hash_parameters *parameters)
{
    if (!count_block())
        return NULL;

    struct rte_hash *hash = __real_rte_hash_create(parameters);

    assert_non_null(hash);
    return hash;
}

void __wrap_rte_hash_free(struct rte_hash *hash)
{
    heap.blocks -= hash != NULL;
    __real_rte_hash_free(hash);
}
/* NOLINTEND(bugprone-reserved-identifier) */
