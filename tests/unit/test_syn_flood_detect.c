/* When `synproxy: auto` turns on and off. */
#include "control/monitor/syn_flood_detect.h"
#include "unit.h"

static const struct synproxy_thresholds thresholds = {
    .syn_rate = 1000, .half_open = 100, .table_fill = 80};

struct scenario {
    struct syn_flood_detector watch;
    struct syn_flood_sample sample;
    struct error cause;
    bool on;
};

static bool look(struct scenario *scenario, uint64_t after_ms, uint64_t new_syns)
{
    scenario->sample.now_ms += after_ms;
    scenario->sample.syns += new_syns;
    scenario->on = syn_flood_detect(&scenario->watch, &thresholds, &scenario->sample, scenario->on,
                                    &scenario->cause);
    return scenario->on;
}

/* A service that has seen many SYNs before it is first looked at. */
static struct scenario quiet_scenario(void)
{
    struct scenario scenario = {
        .sample = {.now_ms = 50000, .syns = 1000000, .flow_capacity = 1000}};

    assert_false(look(&scenario, 0, 0));
    return scenario;
}

static bool keep_rate(struct scenario *scenario, uint64_t rate, uint64_t duration_ms)
{
    for (uint64_t ms = 0; ms < duration_ms; ms += SYN_FLOOD_SAMPLE_MS)
        look(scenario, SYN_FLOOD_SAMPLE_MS, rate * SYN_FLOOD_SAMPLE_MS / 1000);
    return scenario->on;
}

TEST(a_flood_turns_it_on_at_the_first_look)
{
    struct scenario scenario = quiet_scenario();

    assert_true(look(&scenario, SYN_FLOOD_SAMPLE_MS, 5000));
    assert_string_equal(scenario.cause.text, "5000 SYNs a second, over `syn-rate` of 1000");
}

TEST(a_rate_at_the_threshold_does_not)
{
    struct scenario scenario = quiet_scenario();

    assert_false(keep_rate(&scenario, 1000, 3000));
    assert_true(keep_rate(&scenario, 1010, 1000));
}

TEST(a_short_burst_or_a_late_look_is_no_flood)
{
    struct scenario scenario = quiet_scenario();

    assert_false(look(&scenario, SYN_FLOOD_SAMPLE_MS, 900));
    assert_false(look(&scenario, 4000, 3000));
}

TEST(half_open_flows_and_the_tables_fill_turn_it_on)
{
    struct scenario scenario = quiet_scenario();

    scenario.sample.half_open = 100;
    scenario.sample.open_flows = 800;
    assert_false(look(&scenario, SYN_FLOOD_SAMPLE_MS, 0));

    struct scenario other = scenario;

    scenario.sample.half_open++;
    assert_true(look(&scenario, SYN_FLOOD_SAMPLE_MS, 0));
    assert_string_equal(scenario.cause.text, "101 half-open flows, over `half-open` of 100");
    other.sample.open_flows++;
    assert_true(look(&other, SYN_FLOOD_SAMPLE_MS, 0));
    assert_string_equal(other.cause.text, "81% of the flow table in use, over `table-fill` of 80");
}

TEST(it_turns_off_only_after_an_unbroken_calm)
{
    struct scenario scenario = quiet_scenario();

    assert_true(keep_rate(&scenario, 2000, 1000));
    assert_true(keep_rate(&scenario, 600, 60000));
    assert_true(keep_rate(&scenario, 400, SYN_FLOOD_CALM_MS - 1000));
    scenario.sample.half_open = 51;
    assert_true(keep_rate(&scenario, 400, SYN_FLOOD_SAMPLE_MS));
    scenario.sample.half_open = 0;
    assert_true(keep_rate(&scenario, 400, SYN_FLOOD_CALM_MS - SYN_FLOOD_SAMPLE_MS));
    assert_false(keep_rate(&scenario, 400, SYN_FLOOD_SAMPLE_MS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_turns_it_on_at_the_first_look),
        cmocka_unit_test(a_rate_at_the_threshold_does_not),
        cmocka_unit_test(a_short_burst_or_a_late_look_is_no_flood),
        cmocka_unit_test(half_open_flows_and_the_tables_fill_turn_it_on),
        cmocka_unit_test(it_turns_off_only_after_an_unbroken_calm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
