/* Builds range tries. */
#pragma once

#include <stddef.h>

#include "weir/policy/range_trie.h"

/* It lasts until the next one starts. */
struct range {
    unsigned __int128 start;
    uint32_t result; /* a multiple of four */
};

/* Several tries can share these. */
struct range_nodes {
    uint32_t *items;
    size_t count;
};

/* Returns the root. The ranges rise from zero. */
uint32_t range_trie_build(struct range_nodes *nodes, const struct range *ranges, size_t count);
