/* Seeded storms: see rig/storm.h. WEIR_SEED picks others, and WEIR_STORM_STEPS longer ones. */
#include "rig/storm.h"

/* The sanitizers make a step ten times as dear, and there the fuzzer blows storms too. */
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
    struct storm *storm = storm_start(*state, (struct dice){.state = setting("WEIR_SEED", 1)});

    for (uint64_t steps = setting("WEIR_STORM_STEPS", STEPS); steps; steps--)
        storm_step(storm);
    assert_int_equal(storm->states_seen, (1u << FLOW_STATE_COUNT) - 1);
    storm_stop(storm);
}

#define STORM(title, ...)                               \
    {                                                   \
        title, blow, .initial_state = &(struct weather) \
        {                                               \
            __VA_ARGS__                                 \
        }                                               \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORM("one worker", .workers = 1),
        STORM("one worker, cramped", .workers = 1, .cramped = true),
        STORM("one worker, damaged frames", .workers = 1, .damages = true),
        STORM("two workers who resolve neighbors", .workers = 2, .online = true),
        STORM("three workers, cramped, as the 32-bit clock wraps", .workers = 3, .cramped = true,
              .start_ms = (1ULL << 32) - 10 * MINUTE_MS),
        STORM("three workers, all at once", .workers = 3, .online = true, .cramped = true,
              .damages = true),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
