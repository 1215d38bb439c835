/* Longest-prefix lookups, against a linear search. */
#include "weir/net/keyed_hash.h"
#include "weir/net/prefix_table.h"

#include "unit.h"

TEST(the_empty_table_holds_nothing)
{
    struct prefix_table *table = prefix_table_build(NULL, 0);

    assert_int_equal(prefix_table_find(table, ADDR("10.0.0.1")), PREFIX_NONE);
    prefix_table_release(table);
}

TEST(default_routes_keep_to_their_family)
{
    const struct prefix_entry entries[] = {{prefix_of("::/0"), 6}, {prefix_of("0.0.0.0/0"), 4}};
    struct prefix_table *both = prefix_table_build(entries, 2);
    struct prefix_table *ipv6 = prefix_table_build(entries, 1);

    assert_int_equal(prefix_table_find(both, ADDR("10.0.0.1")), 4);
    assert_int_equal(prefix_table_find(both, ADDR("2001:db8::1")), 6);
    assert_int_equal(prefix_table_find(ipv6, ADDR("10.0.0.1")), PREFIX_NONE);
    prefix_table_release(both);
    prefix_table_release(ipv6);
}

TEST(a_cursor_visits_every_match_longest_first)
{
    const struct prefix_entry entries[] = {
        {prefix_of("10.0.0.0/8"), 3},  {prefix_of("10.1.0.0/16"), 1}, {prefix_of("10.1.0.0/16"), 1},
        {prefix_of("10.1.9.9/16"), 2}, {prefix_of("10.1.2.3"), 0},    {prefix_of("10.2.0.0/16"), 9},
    };
    struct prefix_table *table = prefix_table_build(entries, ARRAY_SIZE(entries));
    struct prefix_cursor cursor = {0};

    for (uint32_t value = 0; value <= 3; value++)
        assert_int_equal(prefix_table_next(table, ADDR("10.1.2.3"), &cursor), value);
    assert_int_equal(cursor.length, IPV4_MAPPED_BITS + 8);
    assert_int_equal(prefix_table_next(table, ADDR("10.1.2.3"), &cursor), PREFIX_NONE);
    prefix_table_release(table);
}

/* As pools do that share their addresses. */
TEST(prefixes_with_many_values_keep_them_in_order)
{
    enum { PREFIXES = 16, VALUES = 4096 };
    static struct prefix_entry entries[PREFIXES * VALUES];

    for (uint32_t i = 0; i < ARRAY_SIZE(entries); i++)
        entries[i] = (struct prefix_entry){{addr_add(ADDR("10.0.0.0"), i % PREFIXES), 128}, i};

    struct prefix_table *table = prefix_table_build(entries, ARRAY_SIZE(entries));

    for (uint32_t i = 0; i < PREFIXES; i++) {
        const struct addr *addr = &entries[i].prefix.addr;
        struct prefix_cursor cursor = {0};

        assert_int_equal(prefix_table_find(table, addr), i);
        for (uint32_t value = i; value < ARRAY_SIZE(entries); value += PREFIXES)
            assert_int_equal(prefix_table_next(table, addr, &cursor), value);
        assert_int_equal(prefix_table_next(table, addr, &cursor), PREFIX_NONE);
    }
    prefix_table_release(table);
}

static struct addr random_addr(struct random *random)
{
    return addr_from_ipv4(htonl(0x0a000000 | (random_next(random) & 0xfffff)));
}

TEST(lookups_agree_with_a_linear_search)
{
    struct prefix_entry entries[500];
    struct random random = {0};

    for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
        uint8_t length = 128 - random_next(&random) % 15;

        entries[i] = (struct prefix_entry){{random_addr(&random), length}, length};
    }

    struct prefix_table *table = prefix_table_build(entries, ARRAY_SIZE(entries));

    for (unsigned round = 0; round < 5000; round++) {
        struct addr addr = random_addr(&random);
        uint32_t longest = 0;

        for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
            if (entries[i].value > longest && prefix_contains(&entries[i].prefix, &addr))
                longest = entries[i].value;
        assert_int_equal(prefix_table_find(table, &addr), longest ? longest : PREFIX_NONE);
    }
    prefix_table_release(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_empty_table_holds_nothing),
        cmocka_unit_test(default_routes_keep_to_their_family),
        cmocka_unit_test(a_cursor_visits_every_match_longest_first),
        cmocka_unit_test(prefixes_with_many_values_keep_them_in_order),
        cmocka_unit_test(lookups_agree_with_a_linear_search),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
