/* Software RSS agrees with the specification and with DPDK. */
#include <rte_thash.h>

#include "weir/net/keyed_hash.h"
#include "weir/policy/ownership.h"

#include "unit.h"

static struct tuple random_tuple(struct random *random, enum family family, uint32_t protocol)
{
    struct tuple tuple = {
        .src.halves = {random_next(random), random_next(random)},
        .dst.halves = {random_next(random), random_next(random)},
        .src_port = random_next(random),
        .dst_port = random_next(random),
        .protocol = protocol,
    };

    if (family == IPV4) {
        tuple.src = addr_from_ipv4(tuple.src.words[0]);
        tuple.dst = addr_from_ipv4(tuple.dst.words[0]);
    }
    return tuple;
}

static uint32_t dpdk_hash(const struct tuple *tuple)
{
    unsigned first = tuple_family(tuple) == IPV4 ? 3 : 0, count = 0;
    uint32_t words[9];

    for (unsigned i = first; i < 4; i++)
        words[count++] = ntohl(tuple->src.words[i]);
    for (unsigned i = first; i < 4; i++)
        words[count++] = ntohl(tuple->dst.words[i]);
    if (tuple->protocol == IPPROTO_TCP || tuple->protocol == IPPROTO_UDP)
        words[count++] = (uint32_t)ntohs(tuple->src_port) << 16 | ntohs(tuple->dst_port);
    return rte_softrss(words, count, rss_key);
}

TEST(the_key_gives_the_rss_verification_hashes)
{
    struct tuple ipv4 = {addr_of("66.9.149.187"), addr_of("161.142.100.80"), htons(2794),
                         htons(1766), IPPROTO_TCP};
    struct tuple ipv6 = {addr_of("3ffe:2501:200:1fff::7"), addr_of("3ffe:2501:200:3::1"),
                         htons(2794), htons(1766), IPPROTO_TCP};

    assert_int_equal(dpdk_hash(&ipv4), 0x51ccc178);
    assert_int_equal(dpdk_hash(&ipv6), 0x40207d3d);
}

TEST(owners_agree_with_rte_softrss_for_any_worker_count)
{
    static const uint32_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_GRE};
    struct random random = {0};
    struct ownership ownership;

    for (unsigned workers = 1; workers <= 64; workers++) {
        ownership_init(&ownership, workers);
        for (unsigned i = 0; i < 400; i++) {
            struct tuple tuple = random_tuple(&random, i % 2, protocols[i / 2 % 4]);
            unsigned slot = dpdk_hash(&tuple) % RETA_SIZE;

            assert_int_equal(ownership_slot(&ownership, &tuple), slot);
            assert_int_equal(ownership_of(&ownership, &tuple), slot % workers);
        }
    }
}

TEST(a_narrowed_table_agrees_with_a_nic_that_has_64_slots)
{
    struct random random = {0};
    struct ownership ownership;

    ownership_init(&ownership, 3);
    ownership_narrow(&ownership, 64);
    for (unsigned i = 0; i < 400; i++) {
        struct tuple tuple = random_tuple(&random, i % 2, IPPROTO_TCP);

        assert_int_equal(ownership_of(&ownership, &tuple), dpdk_hash(&tuple) % 64 % 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_key_gives_the_rss_verification_hashes),
        cmocka_unit_test(owners_agree_with_rte_softrss_for_any_worker_count),
        cmocka_unit_test(a_narrowed_table_agrees_with_a_nic_that_has_64_slots),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
