/* When a backend that fails new flows goes out, and for how long. */
#include "control/monitor/ejection.h"
#include "unit.h"

static const struct eject_options options = {
    .failures = 5, .time_ms = 10000, .max_time_ms = 300000};
static struct ejection ejection;
static struct ejection_sample sample;

static void begin(void)
{
    ejection = (struct ejection){0};
    sample = (struct ejection_sample){.now_ms = 1000, .has_replacement = true};
}

static bool is_out_after(uint64_t ms, uint32_t failures)
{
    bool was = ejection.active;

    sample.now_ms += ms;
    sample.account.streak += failures;

    bool changed = ejection_judge(&ejection, &options, &sample);

    assert_int_equal(changed, ejection.active != was);
    return ejection.active;
}

static void accept_a_flow(void)
{
    sample.account.accepted++;
    sample.account.streak = 0;
}

static void assert_out_for(uint64_t seconds)
{
    assert_true(is_out_after(seconds * 1000 - 1, 1));
    assert_false(is_out_after(1, 0));
}

TEST(each_time_out_is_twice_the_last_up_to_the_limit)
{
    static const unsigned seconds[] = {10, 20, 40, 80, 160, 300, 300, 300};

    begin();
    assert_false(is_out_after(0, 4));
    for (size_t i = 0; i < ARRAY_SIZE(seconds); i++) {
        assert_true(is_out_after(100, 1));
        assert_out_for(seconds[i]);
        assert_false(is_out_after(100, 0));
    }
    assert_int_equal(ejection.count, ARRAY_SIZE(seconds));
}

TEST(serving_takes_the_doublings_back_and_a_whole_streak_is_needed_again)
{
    begin();
    for (unsigned seconds = 10; seconds <= 40; seconds *= 2) {
        assert_true(is_out_after(100, 5));
        assert_out_for(seconds);
    }
    accept_a_flow();
    assert_false(is_out_after(20000, 4));
    assert_true(is_out_after(0, 1));
    assert_out_for(20);
    accept_a_flow();
    assert_true(is_out_after(3600000, 5));
    assert_out_for(10);
}

TEST(the_last_backend_stays)
{
    begin();
    sample.has_replacement = false;
    assert_false(is_out_after(100, 1000));
}

TEST(it_is_back_once_it_accepts_a_flow_or_its_health_check_takes_over)
{
    begin();
    assert_true(is_out_after(100, 5));
    accept_a_flow();
    assert_false(is_out_after(100, 0));
    assert_true(is_out_after(100, 5));
    sample.is_down = true;
    assert_false(is_out_after(100, 0));
    assert_false(is_out_after(100, 5));
}

TEST(zero_failures_turn_it_off)
{
    struct eject_options off = {0, options.time_ms, options.max_time_ms};

    begin();
    assert_true(is_out_after(100, 5));
    assert_true(ejection_judge(&ejection, &off, &sample));
    sample.account.streak += 100;
    assert_false(ejection_judge(&ejection, &off, &sample) || ejection.active);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_time_out_is_twice_the_last_up_to_the_limit),
        cmocka_unit_test(serving_takes_the_doublings_back_and_a_whole_streak_is_needed_again),
        cmocka_unit_test(the_last_backend_stays),
        cmocka_unit_test(it_is_back_once_it_accepts_a_flow_or_its_health_check_takes_over),
        cmocka_unit_test(zero_failures_turn_it_off),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
