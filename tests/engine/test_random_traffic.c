/* Random traffic (rig/random_traffic.h). WEIR_SEED varies it, and WEIR_STEPS lengthens it. */
#include "rig/random_traffic.h"

/* The sanitizers make a step ten times as dear, and there the fuzzer sends such traffic too. */
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define STEPS 10000
#endif
#endif
#ifndef STEPS
#define STEPS 60000
#endif

static void blow(void **state)
{
    struct traffic *traffic = traffic_start(*state, (struct rng){.state = setting("WEIR_SEED", 1)});

    for (uint64_t steps = setting("WEIR_STEPS", STEPS); steps; steps--)
        traffic_step(traffic);
    assert_int_equal(traffic->states_seen, (1u << FLOW_STATE_COUNT) - 1);
    assert_int_not_equal(harness_events(traffic->pair[FAST], SERVICE_EVENT_RETRY_SUCCEEDED), 0);
    if (traffic->conditions.settles)
        assert_true(harness_counters(traffic->pair[FAST]).handed_off <
                    harness_counters(traffic->pair[SLOW]).handed_off);
    traffic_stop(traffic);
}

#define TRAFFIC(title, ...)                                \
    {                                                      \
        title, blow, .initial_state = &(struct conditions) \
        {                                                  \
            __VA_ARGS__                                    \
        }                                                  \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAFFIC("one worker", .workers = 1),
        TRAFFIC("one worker, cramped", .workers = 1, .cramped = true),
        TRAFFIC("one worker, damaged frames", .workers = 1, .damages = true),
        TRAFFIC("two workers who resolve neighbors", .workers = 2, .online = true),
        TRAFFIC("three workers, cramped, as the 32-bit clock wraps", .workers = 3, .cramped = true,
                .start_ms = (1ULL << 32) - 10 * MINUTE_MS),
        TRAFFIC("two workers under a trace", .workers = 2, .traced = true),
        TRAFFIC("three workers who forward by stubs", .workers = 3, .settles = true,
                .traced = true),
        TRAFFIC("three workers, all at once", .workers = 3, .online = true, .cramped = true,
                .damages = true),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
