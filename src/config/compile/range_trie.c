/* Builds range tries. */
#include "range_trie.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

#include "weir/base/list.h"

enum { WORD_BITS = 32, FIRST_SHIFT = 3 * WORD_BITS };

/* The values of one word that lead to the same reference, up to the next piece. */
struct piece {
    uint32_t first, ref;
};

static int bit_length(uint32_t number)
{
    return WORD_BITS - __builtin_clz(number);
}

/* The first piece holds for all that lies below the second. */
static uint32_t build_node(struct range_nodes *nodes, const struct piece *pieces, size_t count)
{
    if (count == 1)
        return pieces->ref;

    uint32_t low = pieces[1].first - 1, high = pieces[count - 1].first;
    unsigned shift = MAX(bit_length(high - low) - bit_length(count) - 1, 0);
    size_t slots = ((high - low) >> shift) + 1, at = nodes->count;
    size_t children = at + sizeof(struct range_node) / sizeof(*nodes->items);

    while (nodes->count < children + slots)
        *APPEND(*nodes) = 0;
    *(struct range_node *)&nodes->items[at] = (struct range_node){low, high, shift};
    for (size_t slot = 0, first = 0, end = 1; slot < slots; slot++) {
        while (end < count && (pieces[end].first - low) >> shift <= slot)
            end++;
        first += first + 1 < end && pieces[first + 1].first - low == slot << shift;

        uint32_t child = build_node(nodes, &pieces[first], end - first);

        nodes->items[children + slot] = child;
        first = end - 1;
    }
    return at * sizeof(*nodes->items);
}

/* The ranges start with the same bits above this word. `before` holds below the first of them. */
static uint32_t build_word(struct range_nodes *nodes, const struct range *ranges, size_t count,
                           uint32_t before, unsigned shift)
{
    LIST(struct piece) pieces = {0};

    *APPEND(pieces) = (struct piece){0, before | RANGE_FOUND};
    for (size_t first = 0, end; first < count; first = end) {
        uint32_t word = ranges[first].start >> shift;

        for (end = first + 1; end < count && (uint32_t)(ranges[end].start >> shift) == word;)
            end++;

        const struct range *last = &ranges[end - 1];
        bool splits = last->start != last->start >> shift << shift;

        pieces.count -= pieces.items[pieces.count - 1].first == word;
        if (splits) {
            uint32_t below =
                build_word(nodes, &ranges[first], end - first, before, shift - WORD_BITS);

            *APPEND(pieces) = (struct piece){word, below | RANGE_NEXT_WORD};
        }
        before = last->result;
        if (!splits || word != UINT32_MAX)
            *APPEND(pieces) = (struct piece){word + splits, before | RANGE_FOUND};
    }

    uint32_t root = build_node(nodes, pieces.items, pieces.count);

    free(pieces.items);
    return root;
}

uint32_t range_trie_build(struct range_nodes *nodes, const struct range *ranges, size_t count)
{
    return build_word(nodes, ranges, count, ranges[0].result, FIRST_SHIFT);
}
