/* Works out the memory that each NUMA node needs, and creates its heap and mbuf pool. */
#include "weir/io/platform.h"

#include <numaif.h>
#include <sched.h>
#include <sys/mman.h>

#include <rte_errno.h>
#include <rte_malloc.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/config/compile.h"
#include "weir/doctor/machine.h"

#include "eal.h"

#define MIB ((size_t)1 << 20)
#define HUGE_PAGE (2 * MIB)
#define DRIVER_BYTES (48 * MIB)
/* For the worker itself and its rings, and what allocations lose to rounding. */
#define SPARE_BYTES_A_WORKER (4 * MIB)
/* For a card's queues and, in a bond, its LACP frames. They lie on the card's node. */
#define CARD_BYTES (4 * MIB)
#define CARD_BYTES_A_WORKER (2 * MIB)
/* DPDK keeps its table of ports on the control core's node, and aborts if it cannot. */
#define CONTROL_BYTES (8 * MIB)

enum { MBUF_CACHE = 256 };

/* What the workers of one NUMA node need. */
struct node_needs {
    unsigned workers, mbufs;
    size_t mbuf_bytes, table_bytes;
};

unsigned frame_room(unsigned mtu)
{
    return RTE_MAX(2048U, RTE_ALIGN_CEIL(mtu + ENGINE_FRAME_OVERHEAD, 1024U));
}

unsigned device_mtu(const struct config *config, unsigned device)
{
    unsigned mtu = 0;

    for (size_t i = 0; i < config->ports.count; i++)
        if (config->ports.items[i].options.device == device)
            mtu = RTE_MAX(mtu, config->ports.items[i].options.mtu);
    return mtu;
}

int memory_node(const void *address)
{
    int node;

    if (!address || get_mempolicy(&node, NULL, 0, (void *)address, MPOL_F_NODE | MPOL_F_ADDR) != 0)
        return -1;
    return node;
}

static unsigned mbuf_buffer_size(const struct config *config)
{
    unsigned mtu = 0;

    for (unsigned device = 0; device < config->device_count; device++)
        mtu = RTE_MAX(mtu, device_mtu(config, device));
    return RTE_PKTMBUF_HEADROOM + frame_room(mtu);
}

static int worker_node(const struct platform_plan *plan, unsigned worker)
{
    if (!plan->live)
        return machine_cpu_node("", sched_getcpu());
    return machine_cpu_node(plan->root, plan->config->workers.items[worker]);
}

static unsigned mbufs_a_worker(const struct platform *platform, const struct platform_plan *plan)
{
    struct engines_setup setup = platform->setup;

    /* Engines that take turns on one thread leave nothing in the rings between them. */
    if (!plan->live)
        setup.workers = 1;
    /* A cache fills to one and a half times its size. The host thread has one too. */
    return engines_worker_mbufs(&setup) + plan->held_mbufs + 4 * MBUF_CACHE;
}

static void divide(struct platform *platform, const struct platform_plan *plan,
                   struct node_needs *nodes)
{
    const struct config *config = plan->config;
    /* The pool adds a header and padding that spreads mbufs over the memory channels. */
    size_t mbuf_size = sizeof(struct rte_mbuf) + mbuf_buffer_size(config) + 384;

    *platform = (struct platform){.setup = {.workers = config->workers.count,
                                            .flows = config->memory.flows,
                                            .neighbors = config->memory.neighbors,
                                            .fragments = config->memory.fragments},
                                  .features = config_features(config)};
    for (unsigned worker = 0; worker < config->workers.count; worker++) {
        int node = worker_node(plan, worker);
        struct node_needs *features = &nodes[node];
        unsigned mbufs =
            mbufs_a_worker(platform, plan) + (features->workers ? 0 : plan->host_mbufs);

        platform->node[worker] = node;
        features->workers++;
        features->mbufs += mbufs;
        features->mbuf_bytes += mbufs * mbuf_size;
        features->table_bytes +=
            engines_worker_bytes(&platform->setup, platform->features) + SPARE_BYTES_A_WORKER;
    }
}

static void add_cards(struct requirements *requirements, const struct config_device *device)
{
    for (size_t i = 0; i < config_part_count(device); i++) {
        int node = machine_card_node(requirements->root, config_part(device, i));

        if (node >= 0)
            requirements->bytes[node] +=
                CARD_BYTES + requirements->config->workers.count * CARD_BYTES_A_WORKER;
    }
}

static struct requirements requirements_of(const struct platform_plan *plan,
                                           const struct node_needs *nodes)
{
    struct requirements requirements = {.config = plan->config,
                                        .root = plan->live ? plan->root : ""};

    for (int node = 0; node < NODES_MAX; node++)
        if (nodes[node].workers)
            requirements.bytes[node] = RTE_ALIGN_CEIL(
                nodes[node].table_bytes + nodes[node].mbuf_bytes + DRIVER_BYTES, HUGE_PAGE);
    if (!plan->live)
        return requirements;
    requirements.bytes[machine_cpu_node(plan->root, plan->config->control.cpu)] += CONTROL_BYTES;
    for (size_t i = 0; i < plan->config->ports.count; i++)
        add_cards(&requirements, &plan->config->ports.items[i].device);
    return requirements;
}

static bool choose_pages(struct platform *platform, const struct platform_plan *plan,
                         const struct node_needs *nodes, struct error *error)
{
    struct requirements requirements = requirements_of(plan, nodes);
    struct error lack;

    if (plan->hugepages == HUGEPAGES_OFF)
        return true;
    platform->hugepages = doctor_finds_hugepages(&requirements, &lack);
    if (!platform->hugepages && plan->hugepages == HUGEPAGES_REQUIRED)
        return fail(error, "`memory.hugepages` is required, but %s", lack.text);
    if (!platform->hugepages && plan->live)
        log_info("running without hugepages: %s", lack.text);
    return true;
}

static void *map_pages(size_t size, int node)
{
    char *memory =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned long nodes = 1UL << node;

    if (memory == MAP_FAILED)
        return NULL;
    memory += -(uintptr_t)memory % HUGE_PAGE;
    /* Both are wishes: weir runs without either. */
    madvise(memory, size, MADV_HUGEPAGE);
    mbind(memory, size, MPOL_PREFERRED, &nodes, NODES_MAX + 1, 0);
    return memory;
}

/*
 * Unlike the EAL's own memory, a heap of ours gets transparent huge pages. DPDK writes to all that
 * it is given, so the heap holds only what is needed so far. Returns its socket, or -1.
 */
static int grow_heap(int node, size_t bytes, struct error *error)
{
    size_t pages = RTE_ALIGN_CEIL(bytes, HUGE_PAGE) / HUGE_PAGE, size = pages * HUGE_PAGE;
    char *memory = map_pages(size, node);
    rte_iova_t *addresses = xcalloc(pages, sizeof(*addresses));
    char name[RTE_MEMZONE_NAMESIZE];

    for (size_t page = 0; page < pages; page++)
        addresses[page] = (uintptr_t)memory + page * HUGE_PAGE;
    snprintf(name, sizeof(name), "node%d", node);

    bool added = memory &&
                 (rte_malloc_heap_get_socket(name) >= 0 || rte_malloc_heap_create(name) == 0) &&
                 rte_malloc_heap_memory_add(name, memory, size, addresses, pages, HUGE_PAGE) == 0;

    free(addresses);
    if (!added)
        fail(error, "cannot get %zu MiB of memory; lower `memory.flows`", size / MIB);
    return added ? rte_malloc_heap_get_socket(name) : -1;
}

static bool allocate_node(struct platform *platform, const struct platform_plan *plan, int node,
                          const struct node_needs *features, struct error *error)
{
    size_t bytes = features->table_bytes + (plan->shared_mbufs ? 0 : features->mbuf_bytes);
    int socket = platform->hugepages ? node : grow_heap(node, bytes, error);
    char name[RTE_MEMPOOL_NAMESIZE];

    if (socket < 0)
        return false;
    snprintf(name, sizeof(name), "mbufs%d", node);

    struct rte_mempool *mbufs =
        rte_pktmbuf_pool_create(name, features->mbufs, MBUF_CACHE, ENGINE_MBUF_PRIVATE_SIZE,
                                mbuf_buffer_size(plan->config), plan->shared_mbufs ? node : socket);

    if (!mbufs)
        return fail(error, "no memory for %u packet buffers on NUMA node %d: %s%s", features->mbufs,
                    node, rte_strerror(rte_errno), eal_errors());
    platform->pools++;
    for (unsigned worker = 0; worker < platform->setup.workers; worker++) {
        if (platform->node[worker] == node) {
            platform->setup.worker[worker].socket = socket;
            platform->setup.worker[worker].mbufs = mbufs;
        }
    }
    return true;
}

static size_t eal_megabytes(const struct platform_plan *plan, const struct node_needs *nodes)
{
    size_t bytes = DRIVER_BYTES;

    /* No mbuf crosses a page there, which wastes up to half of each. */
    for (int node = 0; plan->shared_mbufs && node < NODES_MAX; node++)
        bytes += 2 * nodes[node].mbuf_bytes;
    return bytes / MIB;
}

struct requirements platform_requirements(const struct platform_plan *plan)
{
    struct node_needs nodes[NODES_MAX] = {0};

    divide(&(struct platform){0}, plan, nodes);
    return requirements_of(plan, nodes);
}

bool platform_start(struct platform *platform, const struct platform_plan *plan,
                    struct error *error)
{
    struct node_needs nodes[NODES_MAX] = {0};

    divide(platform, plan, nodes);
    if (!choose_pages(platform, plan, nodes, error) ||
        !eal_start(plan, platform->hugepages, eal_megabytes(plan, nodes), error))
        return false;
    for (int node = 0; node < NODES_MAX; node++)
        if (nodes[node].workers && !allocate_node(platform, plan, node, &nodes[node], error))
            return false;
    return true;
}

bool platform_allocate(struct platform *platform, unsigned features, struct error *error)
{
    const struct engines_setup *setup = &platform->setup;
    size_t more = engines_worker_bytes(setup, platform->features | features) -
                  engines_worker_bytes(setup, platform->features);
    unsigned workers[NODES_MAX] = {0};

    /* The EAL takes further hugepages by itself. */
    if (platform->hugepages || more == 0)
        return true;
    for (unsigned worker = 0; worker < setup->workers; worker++)
        workers[platform->node[worker]]++;
    for (int node = 0; node < NODES_MAX; node++)
        if (workers[node] &&
            grow_heap(node, workers[node] * (more + SPARE_BYTES_A_WORKER), error) < 0)
            return false;
    platform->features |= features;
    return true;
}
