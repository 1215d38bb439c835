#include "weir/net/checksum.h"

#include "rig/dice.h"
#include "unit.h"

static uint16_t folded_by_the_book(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

/* Sixteen bits at a time, mostly the values at which a carry goes round. */
static uint64_t awkward(struct dice *dice, unsigned words)
{
    static const uint16_t edges[] = {0, 1, 2, 0x7fff, 0x8000, 0xfffd, 0xfffe, 0xffff};
    uint64_t value = 0;

    while (words--)
        value = value << 16 | (one_in(dice, 4) ? roll(dice, 0x10000) : PICK(dice, edges));
    return value;
}

TEST(both_folds_agree_with_rfc_1071)
{
    struct dice dice = {.state = 1};

    for (unsigned i = 0; i < 200000; i++) {
        uint64_t shorter = awkward(&dice, 3), longer = awkward(&dice, 4);

        assert_int_equal(sum_fold_short(shorter), folded_by_the_book(shorter));
        assert_int_equal(sum_fold(longer), folded_by_the_book(longer));
    }
}

TEST(a_nudged_checksum_equals_a_new_one)
{
    struct dice dice = {.state = 2};

    for (unsigned i = 0; i < 20000; i++) {
        /* No header is all zeros. */
        uint32_t header[1 + 64] = {0x45}, words[64];
        unsigned count = 1 + roll(&dice, ARRAY_SIZE(words));
        uint32_t extreme = one_in(&dice, 2) ? UINT32_MAX : 0;
        bool at_extremes = one_in(&dice, 8);

        for (unsigned at = 0; at < count; at++) {
            header[1 + at] = at_extremes ? extreme : awkward(&dice, 2);
            words[at] = at_extremes ? ~extreme : awkward(&dice, 2);
        }

        be16 before = checksum_of(sum_bytes(header, sizeof(header)));
        be16 after =
            checksum_nudged(before, words_replace(header + 1, words, count * sizeof(*words)));

        assert_int_equal(after, checksum_of(sum_bytes(header, sizeof(header))));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_folds_agree_with_rfc_1071),
        cmocka_unit_test(a_nudged_checksum_equals_a_new_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
