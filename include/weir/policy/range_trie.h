/*
 * Finds the range that a 128-bit value lies in, a 32-bit word at a time. It is a level-compressed
 * trie (Nilsson and Karlsson, 1999): a node spans only its ranges' edges, and has a few children
 * for each. So two or three steps find one of thousands, and memory grows in step with them.
 */
#pragma once

#include <stdint.h>

/* A reference is a node's byte offset, perhaps with RANGE_NEXT_WORD, or a result with RANGE_FOUND.
 */
enum { RANGE_FOUND = 1, RANGE_NEXT_WORD = 2 };

struct range_node {
    uint32_t low, high; /* words beyond these go the way of the nearer one */
    uint32_t shift;
    uint32_t children[];
};

/* Takes a value's next word. After the last, the reference is a result. */
static inline uint32_t range_descend(const uint32_t *nodes, uint32_t ref, uint32_t word)
{
    while (!(ref & (RANGE_FOUND | RANGE_NEXT_WORD))) {
        const struct range_node *node = (const struct range_node *)((const char *)nodes + ref);
        uint32_t within = word < node->low ? node->low : word;

        within = within > node->high ? node->high : within;
        ref = node->children[(within - node->low) >> node->shift];
    }
    return ref & ~RANGE_NEXT_WORD;
}
