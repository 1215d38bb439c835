/* SipHash, and the random numbers that come from it. */
#include "weir/net/keyed_hash.h"

#include "unit.h"

/* The SipHash paper's vectors: the key is the bytes 0 to 15, and the message 0 to size - 1. */
TEST(siphash_gives_the_reference_vectors)
{
    static const struct {
        size_t size;
        uint64_t hash;
    } rows[] = {
        {0, 0x726fdb47dd0e0e31}, {1, 0x74f839c593dc67fd},  {7, 0xab0200f58b01d137},
        {8, 0x93f5f5799a932462}, {15, 0xa129ca6149be45e5}, {63, 0x958a324ceb064572},
    };
    const struct hash_key key = {{0x0706050403020100, 0x0f0e0d0c0b0a0908}};
    uint8_t message[64];

    for (size_t i = 0; i < sizeof(message); i++)
        message[i] = i;
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        assert_int_equal(siphash(&key, message, rows[i].size), rows[i].hash);
}

TEST(scaling_covers_the_range_and_no_more)
{
    assert_int_equal(hash_scale(0, 10), 0);
    assert_int_equal(hash_scale(1u << 31, 10), 5);
    assert_int_equal(hash_scale(UINT32_MAX, 10), 9);
}

TEST(random_numbers_follow_from_the_key)
{
    struct random first = {.key = {{1, 2}}}, again = first, other = {.key = {{1, 3}}};
    uint64_t value = random_next(&first);

    assert_int_equal(random_next(&again), value);
    assert_int_not_equal(random_next(&other), value);
    assert_int_not_equal(random_next(&first), value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(siphash_gives_the_reference_vectors),
        cmocka_unit_test(scaling_covers_the_range_and_no_more),
        cmocka_unit_test(random_numbers_follow_from_the_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
