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

/* The value of the longest prefix that contains the address, or PREFIX_NONE. */
uint32_t prefix_table_find(const struct prefix_table *table, const struct addr *addr);
void prefix_table_prefetch(const struct prefix_table *table, const struct addr *addr);

/* Start from a zeroed cursor to visit every match, longest first. */
struct prefix_cursor {
    uint32_t level, probes;
    uint8_t length; /* of the last match */
};

uint32_t prefix_table_next(const struct prefix_table *table, const struct addr *addr,
                           struct prefix_cursor *cursor);
