/* The first byte picks a storm's weather, and the rest make its choices: see rig/storm.h. */
#include "fuzz.h"
#include "rig/storm.h"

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

    struct weather weather = {.workers = 1 + data[0] / 16 % 3,
                              .online = data[0] & 1,
                              .cramped = data[0] & 2,
                              .damages = data[0] & 4,
                              .start_ms = data[0] & 8 ? (1ULL << 32) - 300 : 0};
    struct storm *storm = storm_start(&weather, (struct dice){.bytes = data + 1, .left = size - 1});

    while (storm->dice.left)
        storm_step(storm);
    storm_stop(storm);
    return 0;
}
