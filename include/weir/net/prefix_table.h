/*
 * An immutable longest-prefix table for both families: one hash probe for each distinct length.
 * rte_fib and rte_lpm take 64 MiB a table and need the EAL, and every service may have two tables.
 */
#pragma once

#include <stddef.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "weir/net/address.h"

#define PREFIX_NONE UINT32_MAX

struct prefix_entry {
    struct prefix prefix;
    uint32_t value;
};

/*
 * NULL is the empty table, and every function takes it. A prefix may appear more than once, and
 * keeps its values in order, without one that repeats the last. There may be 8 million entries.
 */
struct prefix_table;

struct prefix_table *prefix_table_build(const struct prefix_entry *entries, size_t count);
/* The count of references is not atomic: only one thread may share and release. */
struct prefix_table *prefix_table_share(struct prefix_table *table);
void prefix_table_release(struct prefix_table *table);

enum { PREFIX_LIST_MAX = 8 };

/* A table begins with one of these for each family. They answer most lookups without a probe. */
struct prefix_summary {
    /*
     * Longest first: all of the family's prefixes if they are few, else one that covers them. They
     * lie word by word, so that one comparison tries all. An unused one matches nothing.
     */
    be32 networks[4][PREFIX_LIST_MAX], masks[4][PREFIX_LIST_MAX];
    uint32_t values[PREFIX_LIST_MAX]; /* PREFIX_NONE for a cover */
    uint8_t lengths[PREFIX_LIST_MAX];
};

/* A bit for each listed prefix that one word of an address agrees with. */
static inline unsigned prefix_summary_agrees(const struct prefix_summary *summary, unsigned index,
                                             be32 word)
{
#ifdef __AVX2__
    __m256i masked =
        _mm256_set1_epi32((int)word) & _mm256_loadu_si256((const __m256i *)summary->masks[index]);

    return _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(
        masked, _mm256_loadu_si256((const __m256i *)summary->networks[index])));
#else
    unsigned agree = 0;

    for (unsigned i = 0; i < PREFIX_LIST_MAX; i++)
        agree |= (unsigned)((word & summary->masks[index][i]) == summary->networks[index][i]) << i;
    return agree;
#endif
}

static inline __attribute__((always_inline)) unsigned
prefix_summary_matches(const struct prefix_summary *summaries, const struct addr *addr)
{
    if (addr_family(addr) == IPV4)
        return prefix_summary_agrees(&summaries[IPV4], 3, addr_ipv4(addr));

    struct addr copy = *addr;
    unsigned matches = ~0u;

    for (unsigned i = 0; i < 4; i++)
        matches &= prefix_summary_agrees(&summaries[IPV6], i, copy.words[i]);
    return matches;
}

/* By value, so that callers can keep their addresses in registers. */
uint32_t prefix_table_probe_ipv4(const struct prefix_table *table, be32 addr);
uint32_t prefix_table_probe_ipv6(const struct prefix_table *table, struct addr addr);
void prefix_table_prefetch(const struct prefix_table *table, struct addr addr);

/* The value of the longest prefix that contains the address, or PREFIX_NONE. */
static inline __attribute__((always_inline)) uint32_t
prefix_table_find(const struct prefix_table *table, const struct addr *addr)
{
    const struct prefix_summary *summaries = (const struct prefix_summary *)table;
    unsigned matches = table ? prefix_summary_matches(summaries, addr) : 0;

    if (!matches)
        return PREFIX_NONE;

    uint32_t value = summaries[addr_family(addr)].values[__builtin_ctz(matches)];

    if (value != PREFIX_NONE)
        return value;
    return addr_family(addr) == IPV4 ? prefix_table_probe_ipv4(table, addr_ipv4(addr))
                                     : prefix_table_probe_ipv6(table, *addr);
}

/* Shows each prefix, without its host bits, in no order. */
void prefix_table_visit(const struct prefix_table *table,
                        void (*visit)(void *context, const struct prefix *prefix), void *context);

/* Start from a zeroed cursor to visit every match, longest first. */
struct prefix_cursor {
    uint32_t level, more;
    uint8_t length; /* of the last match */
    bool begun,
        behind; /* the summary has given the first match, which the probes have yet to pass */
};

uint32_t prefix_table_probe_next(const struct prefix_table *table, const struct addr *addr,
                                 struct prefix_cursor *cursor);

static inline __attribute__((always_inline)) uint32_t
prefix_table_next(const struct prefix_table *table, const struct addr *addr,
                  struct prefix_cursor *cursor)
{
    if (cursor->begun)
        return prefix_table_probe_next(table, addr, cursor);

    const struct prefix_summary *summaries = (const struct prefix_summary *)table;
    unsigned matches = table ? prefix_summary_matches(summaries, addr) : 0;

    if (!matches)
        return PREFIX_NONE;

    const struct prefix_summary *summary = &summaries[addr_family(addr)];
    uint32_t value = summary->values[__builtin_ctz(matches)];

    cursor->begun = true;
    cursor->behind = value != PREFIX_NONE;
    cursor->length = summary->lengths[__builtin_ctz(matches)];
    return cursor->behind ? value : prefix_table_probe_next(table, addr, cursor);
}
