/* Checks that a scenario fits in memory, and that it gives back all that it took. */
#include "memory.h"

#include <inttypes.h>
#include <sys/resource.h>

#include <rte_malloc.h>

#include "weir/doctor/sysfs.h"
#include "weir/engine/audit.h"
#include "weir/io/stats.h"

enum { MIB = 1 << 20 };

/* The machine, a container and `ulimit -v` may each set the bound. */
static uint64_t available_bytes(void)
{
    uint64_t kib = strtoull(file_value("", "/proc/meminfo", "MemAvailable").text, NULL, 10);
    uint64_t bytes = file_number("", "/sys/fs/cgroup/memory.max"); /* the largest, if "max" */
    struct rlimit limit;

    if (kib > 0)
        bytes = RTE_MIN(bytes, kib * 1024);
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        bytes = RTE_MIN(bytes, (uint64_t)limit.rlim_cur);
    return bytes;
}

bool memory_suffices(const struct testbed *testbed, size_t more)
{
    struct requirements requirements = platform_requirements(&testbed->plan);
    uint64_t needed = more, available = available_bytes();
    struct error lack;

    if (testbed->plan.hugepages == HUGEPAGES_OFF || !doctor_finds_hugepages(&requirements, &lack))
        for (int node = 0; node < NODES_MAX; node++)
            needed += requirements.bytes[node];
    return needed <= available || fail(testbed->error,
                                       "it needs %" PRIu64 " MiB of memory, and %" PRIu64
                                       " MiB are available; --flows makes it smaller",
                                       needed / MIB, available / MIB);
}

/* A testbed's workers are on one node, so they share a heap and a pool. */
size_t memory_in_use(const struct testbed *testbed)
{
    const struct engines_setup *setup = &testbed->standalone.platform.setup;
    struct rte_malloc_socket_stats heap = {0};
    const struct rte_mempool_memhdr *chunk;

    rte_malloc_get_socket_stats(setup->worker[0].socket, &heap);
    STAILQ_FOREACH(chunk, &setup->worker[0].mbufs->mem_list, next)
    heap.heap_allocsz_bytes -= chunk->len;
    return heap.heap_allocsz_bytes;
}

struct resource_usage resource_usage_of(const struct testbed *testbed)
{
    const struct standalone *standalone = &testbed->standalone;
    struct counters counters = testbed_counters(testbed);
    struct audit sum = {0};
    uint64_t accounted = 0;

    for (unsigned worker = 0; worker < testbed->worker_count; worker++) {
        struct audit audit = engine_audit(engines_at(standalone->engines, worker));

        sum.records += audit.records;
        sum.index_entries += audit.index_entries;
        sum.timers += audit.timers;
    }
    for (uint32_t id = 0; id < standalone->snapshot->target_count; id++) {
        struct account account = engines_account(standalone->engines, id);

        accounted += (uint64_t)account.flows + account.open + account.half_open;
    }
    return (struct resource_usage){{
        {"flows", counters.flows_active + counters.flows_closed},
        {"records in use", sum.records},
        {"entries in the index", sum.index_entries},
        {"timers", sum.timers},
        {"stubs", counters.stubs},
        {"mappings", counters.mappings},
        {"persistent clients", counters.persistent_clients},
        {"ports in use", stats_ports_in_use(standalone->engines, standalone->snapshot)},
        {"flows in the rules' accounts", accounted},
        {"packet buffers in use",
         rte_mempool_in_use_count(standalone->platform.setup.worker[0].mbufs)},
        {"bytes allocated", memory_in_use(testbed)},
    }};
}

bool resource_usage_matches(const struct testbed *testbed, const struct resource_usage *before)
{
    struct resource_usage now = resource_usage_of(testbed);

    for (size_t i = 0; i < RTE_DIM(now.items); i++)
        if (now.items[i].count != before->items[i].count)
            return fail(testbed->error, "%s: %" PRIu64 " at the start, but %" PRIu64 " at the end",
                        now.items[i].what, before->items[i].count, now.items[i].count);
    return true;
}
