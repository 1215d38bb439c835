/* Opens, starts and stops the data path, and publishes snapshots to its workers. */
#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include <rte_launch.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/doctor/sysfs.h"
#include "weir/engine/inspect.h"

#include "dataplane_private.h"
#include "io/eal/eal.h"
#include "io/kernel/host_virtio.h"

enum { GRACE_POLL_US = 20 };

static bool has_host_interface(const struct config *config)
{
    for (size_t i = 0; i < config->ports.count; i++)
        if (config->ports.items[i].host_interface)
            return true;
    return false;
}

static struct platform_plan make_plan(const struct config *config, const char *root)
{
    struct platform_plan plan = {
        .config = config,
        .root = root,
        .hugepages = config->memory.hugepages,
        .live = true,
        .held_mbufs = has_host_interface(config) ? 2 * RING_FRAMES : 0,
    };

    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_port *port = &config->ports.items[i];
        const struct nic_kind *kind = nic_kind_of(port);

        if (port->host_interface && plan.hugepages != HUGEPAGES_OFF)
            plan.host_mbufs += 2 * VIRTIO_DESCRIPTORS;
        if (!kind)
            continue;
        if (kind->shares_mbufs && nic_serves_host(config, port->options.device))
            plan.host_mbufs += config_part_count(&port->device) * ETHDEV_DESCRIPTORS;
        plan.shared_mbufs |= kind->shares_mbufs;

        unsigned held = kind->held_mbufs ? kind->held_mbufs(&port->device, &plan) : 0;

        /* A worker has either a queue of the device or a ring to another worker. */
        plan.held_mbufs += RTE_MAX(held, (unsigned)RING_FRAMES);
    }
    return plan;
}

struct findings dataplane_check(const struct config *config, const char *root)
{
    struct platform_plan plan = make_plan(config, root);
    struct requirements requirements = platform_requirements(&plan);

    return doctor_check(&requirements);
}

static bool open_nics(struct dataplane *dataplane, const struct config *config, struct error *error)
{
    dataplane->nic_count = config->device_count;
    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_port *port = &config->ports.items[i];
        struct nic *nic = &dataplane->nics[port->options.device];

        if (!nic_kind_of(port))
            continue;
        if (!nic_open(nic, config, port, &dataplane->platform, error))
            return false;
        dataplane->facts.device_macs[nic->index] = nic->mac;
        if (!nic->link_up)
            log_info("port %s: link is down", port->name);
    }
    rss_agree(&dataplane->platform.setup, dataplane->nics, dataplane->nic_count);
    dataplane->link_events = link_events_open();
    return true;
}

static bool open_host(struct dataplane *dataplane, const struct config *config, struct error *error)
{
    struct line range = file_line("", "/proc/sys/net/ipv4/ip_local_port_range");
    char *rest;
    long first = strtol(range.text, &rest, 10), last = strtol(rest, NULL, 10);

    dataplane->facts.has_host = true;
    if (last > 0)
        dataplane->facts.host_ports = (struct port_range){first, last};
    if (!has_host_interface(config))
        return true;
    dataplane->host = host_open(config, &dataplane->platform, error);
    return dataplane->host != NULL;
}

static bool create_engines(struct dataplane *dataplane, struct error *error)
{
    struct engines_setup *setup = &dataplane->platform.setup;

    if (getrandom(&setup->secret, sizeof(setup->secret), 0) != sizeof(setup->secret))
        return fail(error, "the kernel gives no random numbers: %s", strerror(errno));
    dataplane->engines = engines_create(setup, error);
    return dataplane->engines != NULL;
}

/* The examination comes first, because a start that fails half-way has taken hugepages. */
struct dataplane *dataplane_open(const struct config *config, struct error *error)
{
    struct findings findings = dataplane_check(config, "");
    struct dataplane *dataplane = xcalloc(1, sizeof(*dataplane));
    struct platform_plan plan = make_plan(config, "");

    dataplane->facts = host_facts_offline();
    /* The clock starts at the wall's, so that cookies outlast a restart, but never jumps. */
    dataplane_set_clock(dataplane, wall_clock_ms());
    dataplane->shared.may_sleep = config->idle == IDLE_SLEEP;
    dataplane->shared.has_cluster = config_has_cluster(config);
    for (size_t i = 0; i < config->workers.count; i++)
        dataplane->cpus[i] = config->workers.items[i];
    if (!platform_start(&dataplane->platform, &plan, error) ||
        !open_nics(dataplane, config, error) || !open_host(dataplane, config, error) ||
        !create_engines(dataplane, error) || !queue_map_create(dataplane, error)) {
        dataplane_close(dataplane);
        dataplane = NULL;
        findings_explain_failure(&findings, error);
    }
    findings_free(&findings);
    return dataplane;
}

static void wake_workers(struct dataplane *dataplane)
{
    for (unsigned i = 0; i < dataplane->platform.setup.workers; i++)
        worker_wake(dataplane->workers[i]);
}

static struct grace begin_grace(struct dataplane *dataplane, unsigned turns)
{
    struct grace grace = {rte_rcu_qsbr_start(dataplane->shared.readers), turns};

    wake_workers(dataplane);
    return grace;
}

bool dataplane_grace_is_over(struct dataplane *dataplane, struct grace *grace)
{
    while (grace->turns_left && rte_rcu_qsbr_check(dataplane->shared.readers, grace->token, false))
        if (--grace->turns_left)
            *grace = begin_grace(dataplane, grace->turns_left);
    return !grace->turns_left;
}

/* Sleeps rather than spins, because a worker may share this CPU. */
void dataplane_await_grace(struct dataplane *dataplane, struct grace *grace)
{
    while (!dataplane_grace_is_over(dataplane, grace))
        usleep(GRACE_POLL_US);
}

void dataplane_await_turns(struct dataplane *dataplane)
{
    dataplane_await_grace(dataplane, (struct grace[]){begin_grace(dataplane, 1)});
}

static struct grace swap(struct dataplane *dataplane, const struct snapshot *snapshot)
{
    __atomic_store_n(&dataplane->shared.snapshot, snapshot, __ATOMIC_RELEASE);
    /* An engine keeps its snapshot past the end of a turn, until the next has begun. */
    return dataplane->running ? begin_grace(dataplane, 2) : (struct grace){0};
}

static void tell_host(struct dataplane *dataplane, const struct snapshot *previous,
                      const struct snapshot *snapshot)
{
    if (dataplane->host && (!previous || previous->routing_serial != snapshot->routing_serial ||
                            previous->gateways_serial != snapshot->gateways_serial))
        host_follow(dataplane->host, snapshot);
}

struct grace dataplane_swap(struct dataplane *dataplane, const struct snapshot *snapshot)
{
    const struct snapshot *previous = dataplane->shared.snapshot;
    struct grace grace = swap(dataplane, snapshot);

    tell_host(dataplane, previous, snapshot);
    return grace;
}

bool dataplane_admits(const struct dataplane *dataplane, const struct snapshot *snapshot,
                      struct error *error)
{
    for (uint32_t i = 0; i < snapshot->port_count; i++) {
        const struct port *port = &snapshot->ports[i];
        unsigned mtu = dataplane->nics[port->options.device].mtu;

        if (port->options.mtu > mtu)
            return fail(error, "port %s: raising the MTU above %u needs a restart", port->name,
                        mtu);
    }
    for (unsigned i = 0; i < dataplane->nic_count; i++) {
        const struct nic *nic = &dataplane->nics[i];

        if (nic->kind->admits &&
            !nic->kind->admits(nic, snapshot, dataplane->shared.snapshot, error))
            return false;
    }
    return true;
}

bool dataplane_publish(struct dataplane *dataplane, const struct snapshot *snapshot,
                       struct error *error)
{
    const struct snapshot *previous = dataplane->shared.snapshot;

    if (!dataplane_admits(dataplane, snapshot, error) ||
        !platform_allocate(&dataplane->platform, snapshot->features, error) ||
        !engines_allocate(dataplane->engines, snapshot->features, error))
        return false;

    struct grace grace = swap(dataplane, snapshot);

    if (!previous || previous->routing_serial != snapshot->routing_serial)
        for (unsigned i = 0; i < dataplane->nic_count; i++)
            nic_follow(&dataplane->nics[i], snapshot);
    tell_host(dataplane, previous, snapshot);
    dataplane_await_grace(dataplane, &grace);
    return true;
}

static void resume_host_thread(struct dataplane *dataplane)
{
    struct error error;

    if (dataplane->running && !host_thread_start(dataplane, &error))
        log_error("the host interfaces carry nothing until a restart: %s", error.text);
}

bool dataplane_can_add_ports(const struct dataplane *dataplane, const struct config *config,
                             struct error *error)
{
    return dataplane->host || host_has_ports_of(NULL, config) ||
           fail(error, "adding the first host interface needs a restart; or set "
                       "`host-interface: none` on the new port");
}

bool dataplane_add_ports(struct dataplane *dataplane, const struct config *config,
                         struct error *error)
{
    if (host_has_ports_of(dataplane->host, config))
        return true;
    if (!dataplane_can_add_ports(dataplane, config, error))
        return false;
    host_thread_stop(dataplane);

    bool added = host_add_ports(dataplane->host, config, error);

    resume_host_thread(dataplane);
    return added;
}

void dataplane_remove_ports(struct dataplane *dataplane, const struct config *config)
{
    if (host_has_ports_of(dataplane->host, config))
        return;
    host_thread_stop(dataplane);
    host_remove_ports(dataplane->host, config);
    resume_host_thread(dataplane);
}

uint64_t dataplane_now_ms(const struct dataplane *dataplane)
{
    return clock_ms() + dataplane->shared.clock_offset_ms;
}

void dataplane_set_clock(struct dataplane *dataplane, uint64_t now_ms)
{
    dataplane->shared.clock_offset_ms = now_ms - clock_ms();
}

bool dataplane_start(struct dataplane *dataplane, struct error *error)
{
    dataplane->running = true;
    for (unsigned i = 0; i < dataplane->platform.setup.workers; i++)
        if (!rte_lcore_is_enabled(WORKER_LCORE(i)) ||
            rte_eal_remote_launch(worker_run, dataplane->workers[i], WORKER_LCORE(i)) != 0)
            return fail(error, "worker %u has no thread; `eal-args` must not choose cores", i);
    dataplane_await_turns(dataplane);
    eal_log_openly(true);
    return host_thread_start(dataplane, error);
}

void dataplane_stop(struct dataplane *dataplane)
{
    if (!dataplane->running)
        return;
    host_thread_stop(dataplane);
    __atomic_store_n(&dataplane->shared.stop, true, __ATOMIC_RELAXED);
    wake_workers(dataplane);
    rte_eal_mp_wait_lcore();
    dataplane->running = false;
}

void dataplane_close(struct dataplane *dataplane)
{
    if (!dataplane)
        return;
    dataplane_stop(dataplane);
    eal_log_openly(false);
    host_close(dataplane->host);
    for (unsigned i = 0; i < dataplane->nic_count; i++)
        nic_close(&dataplane->nics[i]);
    netlink_close(dataplane->link_events);
    free(dataplane);
}

const struct host_facts *dataplane_facts(const struct dataplane *dataplane)
{
    return &dataplane->facts;
}

struct engines *dataplane_engines(const struct dataplane *dataplane)
{
    return dataplane->engines;
}

bool dataplane_uses_hugepages(const struct dataplane *dataplane)
{
    return dataplane->platform.hugepages;
}

void dataplane_call(struct dataplane *dataplane, unsigned worker,
                    void (*function)(struct engine *engine, void *argument), void *argument)
{
    if (dataplane->running)
        worker_call(dataplane->workers[worker], &(struct worker_call){function, argument}, false);
    else
        function(dataplane->workers[worker]->engine, argument);
}

bool dataplane_try_call(struct dataplane *dataplane, unsigned worker,
                        void (*function)(struct engine *engine, void *argument), void *argument)
{
    if (dataplane->running)
        return worker_call(dataplane->workers[worker], &(struct worker_call){function, argument},
                           true);
    dataplane_call(dataplane, worker, function, argument);
    return true;
}

void dataplane_device_status(struct dataplane *dataplane, unsigned device,
                             struct device_status *status)
{
    nic_status(&dataplane->nics[device], status);
}

struct host_status dataplane_host_status(const struct dataplane *dataplane, unsigned port)
{
    return dataplane->host ? host_status(dataplane->host, port) : (struct host_status){0};
}

bool dataplane_link_is_up(const struct dataplane *dataplane, unsigned device)
{
    return dataplane->nics[device].link_up;
}

bool dataplane_member_status(struct dataplane *dataplane, unsigned device, unsigned index,
                             struct member_status *status)
{
    return bond_member_status(&dataplane->nics[device], index, status);
}

static unsigned count_mbufs_in_use(const struct dataplane *dataplane,
                                   const struct rte_mempool *mbufs)
{
    uint64_t taken = rte_mempool_in_use_count(mbufs), spare = 0;

    for (const struct nic *nic = dataplane->nics; nic < dataplane->nics + DEVICES_MAX; nic++)
        for (unsigned i = 0; i < nic->rx_queues; i++)
            spare += nic->queues[i].mbufs == mbufs ? counter_read(&nic->queues[i].spare_mbufs) : 0;
    return taken - RTE_MIN(taken, spare);
}

void dataplane_worker_status(const struct dataplane *dataplane, unsigned index,
                             struct worker_status *status)
{
    const struct worker *worker = dataplane->workers[index];
    const struct rte_mempool *mbufs = dataplane->platform.setup.worker[index].mbufs;

    *status = (struct worker_status){
        .cpu = dataplane->cpus[index],
        .numa_node = dataplane->platform.node[index],
        .flows_node = memory_node(engine_flow_memory(worker->engine)),
        .mbufs_node = memory_node(STAILQ_FIRST(&mbufs->mem_list)->addr),
        .mbufs = mbufs->size,
        .mbufs_in_use = count_mbufs_in_use(dataplane, mbufs),
        .busy_cycles = counter_read(&worker->busy_cycles),
        .total_cycles = counter_read(&worker->total_cycles),
    };
}

struct worker_progress dataplane_worker_progress(const struct dataplane *dataplane, unsigned index)
{
    const struct worker *worker = dataplane->workers[index];

    return (struct worker_progress){counter_read(&worker->total_cycles), worker->thread};
}
