/* The hash index of flows, up to and past a full table. */
#include <string.h>

#include "weir/flow/tag_index.h"

#include "rig/rng.h"
#include "unit/unit.h"

enum { BUCKETS = 7, ENTRIES = BUCKETS * TAGS_A_BUCKET };

static unsigned times_found(const struct tag_index *index, struct hash_slot place, uint32_t value)
{
    struct tag_search search = tag_search_begin(index, place);
    unsigned times = 0;

    for (uint32_t found; (found = tag_search_next(index, &search)) != TAG_ABSENT;)
        times += found == value;
    return times;
}

/* Few tags and few homes, the last bucket among them, fill every slot and go round the end. */
TEST(a_crowded_index_finds_all_that_it_has_and_nothing_else)
{
    struct tag_bucket buckets[BUCKETS] = {0};
    struct tag_index index = {buckets, BUCKETS};
    struct hash_slot places[ENTRIES];
    bool present[ENTRIES] = {0};
    struct rng rng = {.state = 1};

    for (unsigned step = 0; step < 20000; step++) {
        uint32_t value = rng_below(&rng, ENTRIES);
        bool filling = step / 1000 % 2 == 0;

        if (!present[value]) {
            places[value] =
                (struct hash_slot){BUCKETS - 1 - 3 * rng_below(&rng, 2), 1 + rng_below(&rng, 3)};
            tag_index_remove(&index, places[value], value);
            assert_int_equal(times_found(&index, places[value], value), 0);
            tag_index_add(&index, places[value], value);
            present[value] = true;
        } else if (!filling) {
            tag_index_remove(&index, places[value], value);
            present[value] = false;
        }
        for (uint32_t each = 0; each < ENTRIES; each++) {
            if (present[each])
                assert_false(tag_index_lacks(&index, places[each]));
            if (present[each] || each == value)
                assert_int_equal(times_found(&index, places[each], each), present[each]);
        }
    }
    for (uint32_t value = 0; value < ENTRIES; value++)
        if (present[value])
            tag_index_remove(&index, places[value], value);
    for (unsigned i = 0; i < BUCKETS; i++) {
        assert_int_equal(buckets[i].passed, 0);
        assert_int_equal(__builtin_popcount(tag_bucket_matches(&buckets[i], 0)), TAGS_A_BUCKET);
    }
}

TEST(a_search_ends_though_every_bucket_has_been_passed)
{
    struct tag_bucket buckets[BUCKETS] = {0};

    for (unsigned i = 0; i < BUCKETS; i++)
        buckets[i].passed = 1;
    assert_int_equal(
        tag_index_candidate(&(struct tag_index){buckets, BUCKETS}, (struct hash_slot){3, 1}),
        TAG_ABSENT);
}

TEST(no_hash_has_the_tag_of_a_free_slot_or_a_bucket_past_the_end)
{
    struct tag_index index = {.size = BUCKETS};

    assert_int_not_equal(tag_index_slot(&index, 0).tag, 0);
    assert_int_equal(tag_index_slot(&index, UINT64_MAX).bucket, BUCKETS - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crowded_index_finds_all_that_it_has_and_nothing_else),
        cmocka_unit_test(a_search_ends_though_every_bucket_has_been_passed),
        cmocka_unit_test(no_hash_has_the_tag_of_a_free_slot_or_a_bucket_past_the_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
