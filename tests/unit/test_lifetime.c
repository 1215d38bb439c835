/* Work on many flows is spread over turns, yet keeps up with the flows that open. */
#include "rig/box.h"

enum { FLOWS = 1024, ENDINGS_MAX = 32 };

#define NETWORK                                              \
    PORTS "memory: {flows: 4096}\n"                          \
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n" \
          "pools: {public: {addresses: [198.51.100.16]}}\n"

static const char settings[] =
    NETWORK "snat: {office: {from: [10.0.0.0/16], out: wan, pool: public}}\n";

static void open_burst(struct box *box)
{
    static struct frame frames[BURST_MAX];
    uint64_t first_port = 1024 + box_counters(box).flows_created;

    for (unsigned i = 0; i < BURST_MAX; i++)
        frame_write(&frames[i], LAN,
                    &(struct sketch){{addr_of("10.0.0.5"), addr_of("203.0.113.5"),
                                      htons(first_port + i), htons(7000), IPPROTO_UDP},
                                     .ttl = 64});
    box_give(box, 0, frames, BURST_MAX);
}

static int start(void **state)
{
    struct box *box = box_start(&(struct box_plan){.settings = settings, .workers = 1});

    for (unsigned opened = 0; opened < FLOWS; opened += BURST_MAX) {
        open_burst(box);
        box_settle(box, 0);
    }
    assert_int_equal(box_counters(box).flows_active, FLOWS);
    *state = box;
    return 0;
}

static int stop(void **state)
{
    box_assert_drains(*state);
    box_stop(*state);
    return 0;
}

static void assert_all_end_in_short_turns(struct box *box, unsigned most)
{
    for (uint64_t left = box_counters(box).flows_active; left > 0;) {
        assert_true(box_work(box, 0));
        assert_in_range(left - box_counters(box).flows_active, 0, most);
        left = box_counters(box).flows_active;
    }
}

static void mass_expiry_ends_few_flows_in_a_turn(void **state)
{
    struct box *box = *state;

    box->now_ms += HOUR_MS;
    assert_all_end_in_short_turns(box, ENDINGS_MAX);
    assert_int_equal(box_counters(box).flows_expired, FLOWS);
}

static void a_reload_ends_few_flows_in_a_turn(void **state)
{
    struct box *box = *state;

    box_reload(box, NETWORK, FATE_END);
    assert_in_range(box_counters(box).flows_active, FLOWS - ENDINGS_MAX, FLOWS);
    assert_all_end_in_short_turns(box, ENDINGS_MAX);
}

static void expiry_keeps_up_with_full_bursts_of_new_flows(void **state)
{
    struct box *box = *state;

    box->now_ms += HOUR_MS;
    for (unsigned opened = 0; opened < FLOWS; opened += BURST_MAX) {
        open_burst(box);
        box_work(box, 0);
        assert_int_equal(box_counters(box).flows_active, FLOWS);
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
