#include "control/monitor/syn_flood_detect.h"
#include "unit.h"

static const struct synproxy_thresholds thresholds = {
    .syn_rate = 1000, .half_open = 100, .table_fill = 80};

struct scene {
    struct attack_watch watch;
    struct attack_sample sample;
    struct error cause;
    bool on;
};

static bool look(struct scene *scene, uint64_t after_ms, uint64_t new_syns)
{
    scene->sample.now_ms += after_ms;
    scene->sample.syns += new_syns;
    scene->on = attack_judge(&scene->watch, &thresholds, &scene->sample, scene->on, &scene->cause);
    return scene->on;
}

/* A service that has seen many SYNs before it is first looked at. */
static struct scene quiet_scene(void)
{
    struct scene scene = {.sample = {.now_ms = 50000, .syns = 1000000, .flow_capacity = 1000}};

    assert_false(look(&scene, 0, 0));
    return scene;
}

static bool keep_rate(struct scene *scene, uint64_t rate, uint64_t duration_ms)
{
    for (uint64_t ms = 0; ms < duration_ms; ms += ATTACK_SAMPLE_MS)
        look(scene, ATTACK_SAMPLE_MS, rate * ATTACK_SAMPLE_MS / 1000);
    return scene->on;
}

TEST(a_flood_turns_it_on_at_the_first_look)
{
    struct scene scene = quiet_scene();

    assert_true(look(&scene, ATTACK_SAMPLE_MS, 5000));
    assert_string_equal(scene.cause.text, "5000 SYNs a second, over `syn-rate` of 1000");
}

TEST(a_rate_at_the_threshold_does_not)
{
    struct scene scene = quiet_scene();

    assert_false(keep_rate(&scene, 1000, 3000));
    assert_true(keep_rate(&scene, 1010, 1000));
}

TEST(a_short_burst_or_a_late_look_is_no_flood)
{
    struct scene scene = quiet_scene();

    assert_false(look(&scene, ATTACK_SAMPLE_MS, 900));
    assert_false(look(&scene, 4000, 3000));
}

TEST(half_open_flows_and_the_tables_fill_turn_it_on)
{
    struct scene scene = quiet_scene();

    scene.sample.half_open = 100;
    scene.sample.open_flows = 800;
    assert_false(look(&scene, ATTACK_SAMPLE_MS, 0));

    struct scene other = scene;

    scene.sample.half_open++;
    assert_true(look(&scene, ATTACK_SAMPLE_MS, 0));
    assert_string_equal(scene.cause.text, "101 half-open flows, over `half-open` of 100");
    other.sample.open_flows++;
    assert_true(look(&other, ATTACK_SAMPLE_MS, 0));
    assert_string_equal(other.cause.text, "81% of the flow table in use, over `table-fill` of 80");
}

TEST(it_turns_off_only_after_an_unbroken_calm)
{
    struct scene scene = quiet_scene();

    assert_true(keep_rate(&scene, 2000, 1000));
    assert_true(keep_rate(&scene, 600, 60000));
    assert_true(keep_rate(&scene, 400, ATTACK_CALM_MS - 1000));
    scene.sample.half_open = 51;
    assert_true(keep_rate(&scene, 400, ATTACK_SAMPLE_MS));
    scene.sample.half_open = 0;
    assert_true(keep_rate(&scene, 400, ATTACK_CALM_MS - ATTACK_SAMPLE_MS));
    assert_false(keep_rate(&scene, 400, ATTACK_SAMPLE_MS));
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
