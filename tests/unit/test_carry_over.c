/* Which verdicts, drains and attack states outlast a reload. */
#include <stdlib.h>
#include <string.h>

#include "weir/config/edit.h"
#include "weir/config/load.h"

#include "control/state/carry_over.h"
#include "unit.h"

#define CHECKED "health: {type: tcp}, "

static struct config *with_service(const char *settings)
{
    char *text = xasprintf("ports: {lan: {device: 'tap:lan', addresses: [10.0.0.1/24]}}\n"
                           "services: {web: {listen: '203.0.113.1:80', mode: dnat, %s}}\n",
                           settings);
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("test", text, strlen(text), &diagnostics);

    if (!config)
        fail_msg("%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    free(text);
    return config;
}

struct outcome {
    bool under_attack;
    struct config_backend first, last;
};

/* What a reload gives when the running service is under attack, and its first backend is out. */
static struct outcome reloaded(const char *before, const char *after)
{
    struct config *on_disk = with_service(before), *next = with_service(after);
    struct config *running = config_copy(on_disk);
    struct config_service *service = running->services.items;

    service->under_attack = service->backends.items->failed = service->backends.items->drain = true;
    carry_over(next, running, on_disk);
    service = next->services.items;

    struct outcome outcome = {service->under_attack, service->backends.items[0],
                              service->backends.items[service->backends.count - 1]};

    config_free(on_disk);
    config_free(running);
    config_free(next);
    return outcome;
}

TEST(verdicts_and_drains_follow_the_address_and_port)
{
    struct outcome outcome =
        reloaded(CHECKED "backends: ['10.0.0.2:80', '10.0.0.2:81']",
                 CHECKED "backends: ['10.0.0.2:81', {address: '10.0.0.2:80', weight: 7}]");

    assert_false(outcome.first.failed || outcome.first.drain);
    assert_true(outcome.last.failed && outcome.last.drain);
    assert_int_equal(outcome.last.options.weight, 7);
}

TEST(a_verdict_goes_with_its_health_check)
{
    assert_false(reloaded(CHECKED "backends: [10.0.0.2]", "backends: [10.0.0.2]").first.failed);
}

TEST(a_drain_that_the_file_asked_for_goes_with_it)
{
    assert_false(reloaded("backends: [{address: 10.0.0.2, drain: true}]", "backends: [10.0.0.2]")
                     .first.drain);
}

TEST(an_attack_is_remembered_only_while_the_proxy_is_automatic)
{
    const char *automatic = "synproxy: auto, backends: [10.0.0.2]";

    assert_true(reloaded(automatic, automatic).under_attack);
    assert_false(reloaded(automatic, "backends: [10.0.0.2]").under_attack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts_and_drains_follow_the_address_and_port),
        cmocka_unit_test(a_verdict_goes_with_its_health_check),
        cmocka_unit_test(a_drain_that_the_file_asked_for_goes_with_it),
        cmocka_unit_test(an_attack_is_remembered_only_while_the_proxy_is_automatic),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
