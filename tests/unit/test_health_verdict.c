/* What counts against a backend: the evidence of its checks, and weir's own overload. */
#include "control/health/overload.h"
#include "control/health/verdict.h"
#include "unit.h"

/*
 * Evidence: a pass (+), a failure (-), one in doubt (~), no path (/).
 * After each: up (.), down (d), unreachable (u), or both (b).
 */
static const struct {
    const char *evidence, *verdicts;
} stories[] = {
    {"+---++", "...dd."}, {"+/////+", "...uuu."},     {"--/--+", "..uuu."},
    {"+~~~+", "...b."},   {"~~~---++", "..bbbdd."},   {"---/---", "..dbbbd"},
    {"+~--+", "...b."},   {"---+/+/++", "..ddbdbd."}, {"/+/+/+", "......"},
};

TEST(only_failures_on_a_working_path_are_held_against_a_backend)
{
    const struct config_health settings = {.fall = 3, .rise = 2};
    const char *const kinds = "+-~/";

    for (size_t i = 0; i < ARRAY_SIZE(stories); i++) {
        struct health_status status = {0};
        char verdicts[16] = "";

        for (size_t j = 0; stories[i].evidence[j]; j++) {
            verdict_weigh(&status, &settings, strchr(kinds, stories[i].evidence[j]) - kinds);
            verdicts[j] = ".dub"[status.failed + 2 * status.unreachable];
        }
        assert_string_equal(verdicts, stories[i].verdicts);
    }
}

TEST(overload_spoils_only_a_check_that_it_took_much_of)
{
    static struct overload overload = {.stall = {1000, 1100}, .devices[1].period = {5000, 5500}};

    assert_true(overload_spoiled(&overload, 0, 900, 1200));
    assert_false(overload_spoiled(&overload, 0, 900, 1900));
    assert_false(overload_spoiled(&overload, 0, 1100, 1110));
    assert_true(overload_spoiled(&overload, 1, 5000, 6000));
    assert_false(overload_spoiled(&overload, 0, 5000, 6000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_failures_on_a_working_path_are_held_against_a_backend),
        cmocka_unit_test(overload_spoils_only_a_check_that_it_took_much_of),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
