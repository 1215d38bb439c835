/* Parsing, printing and arithmetic of addresses, prefixes and MACs. */
#include "unit.h"

TEST(addresses_are_written_in_their_shortest_form)
{
    assert_string_equal(addr_text(ADDR("192.0.2.1")).text, "192.0.2.1");
    assert_string_equal(addr_text(ADDR("2001:DB8:0:0::1")).text, "2001:db8::1");
    assert_string_equal(prefix_text(PREFIX("10.0.0.1/8")).text, "10.0.0.1/8");
    assert_string_equal(prefix_text(PREFIX("2001:db8::1")).text, "2001:db8::1/128");
    assert_string_equal(endpoint_text(ADDR("192.0.2.1"), 80).text, "192.0.2.1:80");
    assert_string_equal(endpoint_text(ADDR("2001:db8::1"), 80).text, "[2001:db8::1]:80");
}

TEST(malformed_prefixes_are_refused)
{
    static const char *const texts[] = {
        "",       "10.0.0",      "10.0.0.256",  "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1",
        "::/129", "10.0.0.0/8x", "10.0.0.0/ 8", "/8",          "::1::2",    "::ffff:10.0.0.1",
    };
    struct prefix prefix;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (prefix_parse(texts[i], &prefix))
            fail_msg("took \"%s\"", texts[i]);
}

TEST(endpoints_may_leave_out_the_port)
{
    static const struct {
        const char *text, *addr;
        uint16_t port;
    } rows[] = {
        {"10.0.0.1:65535", "10.0.0.1", 65535},   {"10.0.0.1", "10.0.0.1", 0},
        {"[2001:db8::1]:80", "2001:db8::1", 80}, {"[2001:db8::1]", "2001:db8::1", 0},
        {"2001:db8::1:80", "2001:db8::1:80", 0},
    };
    static const char *const bad[] = {"10.0.0.1:", "10.0.0.1:65536", "[::1", "[::1]80", ":80"};
    struct endpoint endpoint;

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        assert_true(endpoint_parse(rows[i].text, &endpoint));
        assert_string_equal(addr_text(&endpoint.addr).text, rows[i].addr);
        assert_int_equal(endpoint.port, rows[i].port);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(endpoint_parse(bad[i], &endpoint));
}

TEST(macs_take_colons_or_dashes_in_either_case)
{
    struct mac mac;

    assert_true(mac_parse("02-AB-cd-00-01-FF", &mac));
    assert_string_equal(mac_text(&mac).text, "02:ab:cd:00:01:ff");
    assert_false(mac_parse("02:00:00:00:00", &mac));
    assert_false(mac_parse("02:00:00:00:00:0g", &mac));
}

TEST(a_prefix_holds_only_its_own_family)
{
    assert_true(prefix_contains(PREFIX("10.0.0.77/24"), ADDR("10.0.0.255")));
    assert_false(prefix_contains(PREFIX("10.0.0.77/24"), ADDR("10.0.1.0")));
    assert_true(prefix_contains(PREFIX("::/0"), ADDR("2001:db8::1")));
    assert_false(prefix_contains(PREFIX("::/0"), ADDR("10.0.0.1")));
    assert_false(prefix_contains(PREFIX("0.0.0.0/0"), ADDR("2001:db8::1")));
    assert_true(prefix_overlaps(PREFIX("10.1.0.0/16"), PREFIX("10.0.0.0/8")));
    assert_false(prefix_overlaps(PREFIX("10.1.0.0/16"), PREFIX("10.2.0.0/16")));
}

TEST(special_addresses_are_not_unicast)
{
    static const char *const special[] = {"0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255",
                                          "::",      "::1",       "ff02::1"};

    for (size_t i = 0; i < ARRAY_SIZE(special); i++)
        assert_false(addr_is_unicast(ADDR(special[i])));
    assert_true(addr_is_unicast(ADDR("10.0.0.255")));
    assert_true(addr_is_unicast(ADDR("fe80::1")));
}

TEST(addition_carries)
{
    struct addr ipv4 = addr_add(ADDR("10.0.0.255"), 2);
    struct addr ipv6 = addr_add(ADDR("2001:db8::ffff:ffff:ffff:ffff"), 1);

    assert_string_equal(addr_text(&ipv4).text, "10.0.1.1");
    assert_string_equal(addr_text(&ipv6).text, "2001:db8:0:1::");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_written_in_their_shortest_form),
        cmocka_unit_test(malformed_prefixes_are_refused),
        cmocka_unit_test(endpoints_may_leave_out_the_port),
        cmocka_unit_test(macs_take_colons_or_dashes_in_either_case),
        cmocka_unit_test(a_prefix_holds_only_its_own_family),
        cmocka_unit_test(special_addresses_are_not_unicast),
        cmocka_unit_test(addition_carries),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
