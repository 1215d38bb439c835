/* Range tries against the ranges that they were built from, and the memory that they take. */
#include <stdlib.h>

#include "../rig/rng.h"
#include "config/compile/range_trie.h"
#include "unit.h"

typedef unsigned __int128 number;

/* With `bits` below 32, words cluster at both ends and in the middle. */
static number random_value(struct rng *rng, unsigned bits)
{
    static const uint32_t centres[] = {0, 0, 1u << 31, 0x0a000000};
    number value = 0;

    for (unsigned word = 0; word < 4; word++) {
        uint32_t offset = rng_below(rng, UINT32_MAX) >> (32 - bits);

        value = value << 32 | (PICK(rng, centres) + (one_in(rng, 2) ? offset : -offset));
    }
    return value;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

static uint32_t find(const struct range_nodes *nodes, uint32_t ref, number value)
{
    for (int shift = 96; shift >= 0; shift -= 32)
        ref = range_descend(nodes->items, ref, value >> shift);
    return ref - RANGE_FOUND;
}

/* Single values, as rules have addresses. Returns the bytes that each takes. */
static size_t check_trie(struct rng *rng, size_t values, unsigned bits)
{
    struct range *ranges = calloc(2 * values + 1, sizeof(*ranges));
    struct range_nodes nodes = {0};
    size_t count = 1;

    for (size_t i = 0; i < values; i++) {
        ranges[2 * i + 1].start = random_value(rng, bits);
        ranges[2 * i + 2].start = ranges[2 * i + 1].start + 1;
    }
    qsort(ranges, 2 * values + 1, sizeof(*ranges), compare_ranges);
    for (size_t i = 1; i <= 2 * values; i++) {
        if (ranges[i].start != ranges[count - 1].start) {
            ranges[count] = (struct range){ranges[i].start, 4 * count};
            count++;
        }
    }

    uint32_t root = range_trie_build(&nodes, ranges, count);

    for (size_t i = 0; i < count; i++) {
        number first = ranges[i].start, last = (i + 1 < count ? ranges[i + 1].start : 0) - 1;

        assert_int_equal(find(&nodes, root, first), 4 * i);
        assert_int_equal(find(&nodes, root, first + (last - first) / (1 + rng_below(rng, 9))),
                         4 * i);
        assert_int_equal(find(&nodes, root, last), 4 * i);
    }
    free(ranges);
    free(nodes.items);
    return nodes.count * sizeof(*nodes.items) / (values + !values);
}

TEST(each_range_is_found_at_its_ends_and_within)
{
    struct rng rng = {.state = 1};

    for (unsigned bits = 1; bits <= 32; bits++)
        for (size_t values = 0; values < 2000; values = 2 * values + 1)
            check_trie(&rng, values, bits);
}

TEST(scattered_ipv6_addresses_take_little_memory)
{
    struct rng rng = {.state = 2};

    assert_in_range(check_trie(&rng, 100000, 32), 1, 160);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_range_is_found_at_its_ends_and_within),
        cmocka_unit_test(scattered_ipv6_addresses_take_little_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
