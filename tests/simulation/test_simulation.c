/* Clusters under random faults. WEIR_SEED is the first seed, and WEIR_SEEDS how many to run. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>

#include "world.h"

enum { SEEDS = 300 };

TEST(no_connection_breaks_outside_the_listed_losses)
{
    uint64_t first = setting("WEIR_SEED", 1), count = setting("WEIR_SEEDS", SEEDS), failed = 0;
    struct totals totals = {0};
    struct error failure;

    for (uint64_t seed = first; seed < first + count; seed++) {
        if (world_run(seed, &totals, &failure))
            continue;
        printf("seed %" PRIu64 ": %s\n", seed, failure.text);
        failed++;
    }
    printf("%" PRIu64 " seeds, %" PRIu64 " failed: %u connections, %u met a listed loss; "
           "%u ends of a node were outlived %u times; holders were counted %u times\n",
           count, failed, totals.connections, totals.excused, totals.crashes, totals.survivals,
           totals.counts);
    assert_int_equal(failed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_connection_breaks_outside_the_listed_losses),
    };

    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Or glibc would soon take the largest tables from its heap, and have to clear them. */
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
