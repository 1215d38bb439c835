/* How long the watchdog holds a worker to have been stalled. */
#include "control/ha/watchdog.h"
#include "unit.h"

static uint32_t blame(bool runnable, uint64_t ran_ms)
{
    struct thread_sample before = {.cpu_ms = 5000},
                         now = {.cpu_ms = 5000 + ran_ms, .runnable = runnable};

    return watchdog_blame_ms(&before, &now, 50);
}

TEST(a_worker_that_blocks_or_spins_is_blamed_for_all_the_time)
{
    assert_int_equal(blame(false, 0), 50);
    assert_int_equal(blame(true, 50), 50);
}

TEST(one_that_waits_for_a_cpu_is_blamed_for_what_it_ran_or_a_tenth)
{
    assert_int_equal(blame(true, 0), 5);
    assert_int_equal(blame(true, 20), 20);
}

TEST(a_late_look_counts_as_one)
{
    assert_int_equal(blame(true, 9000), 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_that_blocks_or_spins_is_blamed_for_all_the_time),
        cmocka_unit_test(one_that_waits_for_a_cpu_is_blamed_for_what_it_ran_or_a_tenth),
        cmocka_unit_test(a_late_look_counts_as_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
