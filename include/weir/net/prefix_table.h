/*
 * An immutable longest-prefix table for both families: one hash probe for each distinct length.
 * rte_fib and rte_lpm take 64 MiB a table and need the EAL, and every service may have two tables.
 */
#pragma once

#include <stddef.h>

#include "weir/net/address.h"

#define PREFIX_NONE UINT32_MAX

struct prefix_entry {
    struct prefix prefix;
    uint32_t value;
};

/* NULL is the empty table, and every function takes it. A prefix may appear more than once. */
struct prefix_table;

struct prefix_table *prefix_table_build(const struct prefix_entry *entries, size_t count);
/* The count of references is not atomic: only one thread may share and release. */
struct prefix_table *prefix_table_share(struct prefix_table *table);
void prefix_table_release(struct prefix_table *table);

enum { PREFIX_LIST_MAX = 8 };

/* A table begins with one of these for each family. They answer most lookups without a probe. */
struct prefix_summary {
    /* Longest first: all of the family's prefixes if they are few, else one that covers them. */
    struct listed_prefix {
        uint64_t network[2], mask[2];
        uint32_t value;
    } list[PREFIX_LIST_MAX];
    uint32_t count;
    bool complete;
};

static inline bool listed_prefix_contains(const struct listed_prefix *listed,
                                          const struct addr *addr)
{
    return (addr->halves[1] & listed->mask[1]) == listed->network[1] &&
           (addr->halves[0] & listed->mask[0]) == listed->network[0];
}

/* By value, so that callers can keep their addresses in registers. */
uint32_t prefix_table_probe(const struct prefix_table *table, uint64_t high, uint64_t low);

/* The value of the longest prefix that contains the address, or PREFIX_NONE. */
static inline uint32_t prefix_table_find(const struct prefix_table *table, const struct addr *addr)
{
    if (!table)
        return PREFIX_NONE;

    const struct prefix_summary *summary = (const struct prefix_summary *)table + addr_family(addr);

    for (const struct listed_prefix *listed = summary->list;
         listed < summary->list + summary->count; listed++)
        if (listed_prefix_contains(listed, addr))
            return summary->complete ? listed->value
                                     : prefix_table_probe(table, addr->halves[0], addr->halves[1]);
    return PREFIX_NONE;
}

void prefix_table_prefetch(const struct prefix_table *table, const struct addr *addr);

/* Start from a zeroed cursor to visit every match, longest first. */
struct prefix_cursor {
    uint32_t level, probes;
    uint8_t length; /* of the last match */
};

uint32_t prefix_table_next(const struct prefix_table *table, const struct addr *addr,
                           struct prefix_cursor *cursor);
