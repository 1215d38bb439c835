/* Random traffic (rig/random_traffic.h) whose conditions and choices come from the input. */
#include "weir/policy/schedule.h"

#include "fuzz.h"
#include "rig/random_traffic.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names. */
__typeof__(schedule_build) __real_schedule_build, __wrap_schedule_build;

/* Every run begins with the same Maglev tables, so it shares the first one's as a reload would. */
struct schedule *__wrap_schedule_build(const struct service *service,
                                       const struct id_status *statuses, struct schedule *previous)
{
    static struct schedule *first[SERVICE_IDS_MAX];

    if (!first[service->id])
        first[service->id] = __real_schedule_build(service, statuses, NULL);
    return __real_schedule_build(service, statuses, previous ? previous : first[service->id]);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/*
 * Takes the place of libFuzzer's notes on comparisons. They cost more than the engine, and the
 * values that it compares are not in the input, which only holds choices.
 */
void ignore_comparison(void);

__attribute__((no_sanitize("coverage"))) void ignore_comparison(void)
{
}

int LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
    /* Outside a test, cmocka would exit without a word. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;

    struct conditions conditions = {.workers = 1 + data[0] / 16 % 3,
                                    .online = data[0] & 1,
                                    .cramped = data[0] & 2,
                                    .damages = data[0] & 4,
                                    .start_ms = data[0] & 8 ? (1ULL << 32) - 300 : 0};
    struct traffic *traffic =
        traffic_start(&conditions, (struct rng){.bytes = data + 1, .left = size - 1});

    while (traffic->rng.left)
        traffic_step(traffic);
    traffic_stop(traffic);
    return 0;
}
