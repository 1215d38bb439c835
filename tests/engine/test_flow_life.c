/* Work on many flows is spread over turns, yet keeps up with the flows that open. */
#include "rig/harness.h"

enum { FLOWS = 1024, ENDINGS_MAX = 32 };

#define NETWORK                                              \
    PORTS "memory: {flows: 4096}\n"                          \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n" \
          "pools: {public: {addresses: [198.51.100.16]}}\n"

static const char settings[] =
    NETWORK "snat: {office: {from: [10.0.0.0/16], out: wan, pool: public}}\n";

static void open_burst(struct harness *harness)
{
    static struct frame frames[BURST_MAX];
    uint64_t first_port = 1024 + harness_counters(harness).flows_created;

    for (unsigned i = 0; i < BURST_MAX; i++)
        frame_write(&frames[i], LAN,
                    &(struct packet_spec){{addr_of("10.0.0.5"), addr_of("203.0.113.5"),
                                           htons(first_port + i), htons(7000), IPPROTO_UDP},
                                          .ttl = 64});
    harness_give(harness, 0, frames, BURST_MAX);
}

static int start(void **state)
{
    struct harness *harness =
        harness_start(&(struct harness_plan){.settings = settings, .workers = 1});

    for (unsigned opened = 0; opened < FLOWS; opened += BURST_MAX) {
        open_burst(harness);
        harness_settle(harness, 0);
    }
    assert_int_equal(harness_counters(harness).flows_active, FLOWS);
    *state = harness;
    return 0;
}

static int stop(void **state)
{
    harness_assert_drains(*state);
    harness_stop(*state);
    return 0;
}

static void assert_all_end_in_short_turns(struct harness *harness, unsigned most)
{
    for (uint64_t left = harness_counters(harness).flows_active; left > 0;) {
        assert_true(harness_work(harness, 0));
        assert_in_range(left - harness_counters(harness).flows_active, 0, most);
        left = harness_counters(harness).flows_active;
    }
}

static void mass_expiry_ends_few_flows_in_a_turn(void **state)
{
    struct harness *harness = *state;

    harness->now_ms += HOUR_MS;
    assert_all_end_in_short_turns(harness, ENDINGS_MAX);
    assert_int_equal(harness_counters(harness).flows_expired, FLOWS);
}

static void a_reload_ends_few_flows_in_a_turn(void **state)
{
    struct harness *harness = *state;

    harness_reload(harness, NETWORK, TEARDOWN_NOW);
    assert_in_range(harness_counters(harness).flows_active, FLOWS - ENDINGS_MAX, FLOWS);
    assert_all_end_in_short_turns(harness, ENDINGS_MAX);
}

static void expiry_keeps_up_with_full_bursts_of_new_flows(void **state)
{
    struct harness *harness = *state;

    harness->now_ms += HOUR_MS;
    for (unsigned opened = 0; opened < FLOWS; opened += BURST_MAX) {
        open_burst(harness);
        harness_work(harness, 0);
        assert_int_equal(harness_counters(harness).flows_active, FLOWS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(mass_expiry_ends_few_flows_in_a_turn, start, stop),
        cmocka_unit_test_setup_teardown(a_reload_ends_few_flows_in_a_turn, start, stop),
        cmocka_unit_test_setup_teardown(expiry_keeps_up_with_full_bursts_of_new_flows, start, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
