/* Incremental checksum updates agree with a full computation. */
#include <string.h>

#include "weir/net/checksum.h"

#include "rig/rng.h"
#include "unit/unit.h"

static uint16_t folded_by_the_book(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

/* Sixteen bits at a time, mostly the values at which a carry goes round. */
static uint64_t awkward(struct rng *rng, unsigned words)
{
    static const uint16_t edges[] = {0, 1, 2, 0x7fff, 0x8000, 0xfffd, 0xfffe, 0xffff};
    uint64_t value = 0;

    while (words--)
        value = value << 16 | (one_in(rng, 4) ? rng_below(rng, 0x10000) : PICK(rng, edges));
    return value;
}

TEST(the_fold_agrees_with_rfc_1071)
{
    struct rng rng = {.state = 1};

    for (unsigned i = 0; i < 200000; i++) {
        uint64_t sum = awkward(&rng, 3);

        assert_int_equal(sum_fold(sum), folded_by_the_book(sum));
    }
}

TEST(a_changed_checksum_equals_a_new_one)
{
    struct rng rng = {.state = 2};

    for (unsigned i = 0; i < 20000; i++) {
        /* No header is all zeros. */
        uint32_t header[1 + 64] = {0x45}, words[64];
        unsigned count = 1 + rng_below(&rng, ARRAY_SIZE(words));
        uint32_t extreme = one_in(&rng, 2) ? UINT32_MAX : 0;
        bool at_extremes = one_in(&rng, 8);

        for (unsigned at = 0; at < count; at++) {
            header[1 + at] = at_extremes ? extreme : awkward(&rng, 2);
            words[at] = at_extremes ? ~extreme : awkward(&rng, 2);
        }

        be16 before = checksum_of(sum_bytes(header, sizeof(header)));
        be16 after =
            checksum_changed(before, sum_replace(header + 1, words, count * sizeof(*words)));

        assert_int_equal(after, checksum_of(sum_bytes(header, sizeof(header))));
    }
}

TEST(the_largest_datagram_can_change_from_all_zeros_to_all_ones_and_back)
{
    enum { WORDS = (IP_LENGTH_MAX + sizeof(struct ipv6)) / sizeof(uint32_t) };
    static uint32_t datagram[1 + WORDS] = {0x45}, words[WORDS];
    be16 checksum = checksum_of(sum_bytes(datagram, sizeof(datagram)));

    for (unsigned round = 0; round < 2; round++) {
        memset(words, round ? 0 : 0xff, sizeof(words));
        checksum = checksum_changed(checksum, sum_replace(datagram + 1, words, sizeof(words)));
        assert_int_equal(checksum,
                         (uint16_t)~folded_by_the_book(sum_bytes(datagram, sizeof(datagram))));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fold_agrees_with_rfc_1071),
        cmocka_unit_test(a_changed_checksum_equals_a_new_one),
        cmocka_unit_test(the_largest_datagram_can_change_from_all_zeros_to_all_ones_and_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
