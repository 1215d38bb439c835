#include "memory.h"

#include <inttypes.h>
#include <sys/resource.h>

#include <rte_malloc.h>

#include "weir/doctor/sysfs.h"
#include "weir/engine/audit.h"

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

bool memory_suffices(const struct rig *rig, size_t more)
{
    struct requirements requirements = platform_requirements(&rig->plan);
    uint64_t needed = more, available = available_bytes();
    struct error lack;

    if (rig->plan.hugepages == HUGEPAGES_OFF || !doctor_finds_hugepages(&requirements, &lack))
        for (int node = 0; node < NODES_MAX; node++)
            needed += requirements.bytes[node];
    return needed <= available || fail(rig->error,
                                       "it needs %" PRIu64 " MiB of memory, and %" PRIu64
                                       " MiB are available; --flows makes it smaller",
                                       needed / MIB, available / MIB);
}

/* A rig's workers are on one node, so they share a heap and a pool. */
size_t memory_in_use(const struct rig *rig)
{
    const struct engines_setup *setup = &rig->engines.platform.setup;
    struct rte_malloc_socket_stats heap = {0};
    const struct rte_mempool_memhdr *chunk;

    rte_malloc_get_socket_stats(setup->worker[0].socket, &heap);
    STAILQ_FOREACH(chunk, &setup->worker[0].mbufs->mem_list, next)
    heap.heap_allocsz_bytes -= chunk->len;
    return heap.heap_allocsz_bytes;
}

struct holdings holdings_of(const struct rig *rig)
{
    const struct snapshot *snapshot = rig->engines.snapshot;
    struct counters counters = rig_counters(rig);
    struct holdings holdings = {
        .flows = counters.flows_active + counters.flows_closed,
        .stubs = counters.stubs,
        .mappings = counters.mappings,
        .clients = counters.persistent_clients,
        .mbufs = rte_mempool_in_use_count(rig->engines.platform.setup.worker[0].mbufs),
        .bytes = memory_in_use(rig),
    };

    for (unsigned worker = 0; worker < rig->station_count; worker++) {
        struct audit audit = engine_audit(engines_at(rig->engines.engines, worker));

        holdings.records += audit.records;
        holdings.index_entries += audit.index_entries;
        holdings.timers += audit.timers;
    }
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        holdings.ports += engines_account(rig->engines.engines, snapshot->pools[i].id).flows;
    for (uint32_t id = 0; id < snapshot->target_count; id++) {
        struct account account = engines_account(rig->engines.engines, id);

        holdings.accounted += (uint64_t)account.flows + account.open + account.half_open;
    }
    return holdings;
}

static bool is_same(const struct rig *rig, const char *what, uint64_t before, uint64_t now)
{
    return now == before ||
           fail(rig->error, "%s: %" PRIu64 " at the start, but %" PRIu64 " at the end", what,
                before, now);
}

bool holdings_match(const struct rig *rig, const struct holdings *before)
{
    struct holdings now = holdings_of(rig);

#define X(member, what) is_same(rig, what, before->member, now.member) &&
    return HOLDINGS(X) true;
#undef X
}
