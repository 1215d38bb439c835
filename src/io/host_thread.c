/*
 * Carries frames between the workers and the host's interfaces. It has a thread of its own, so that
 * BFD and the like go on while the control core loads a large file or waits for a disk.
 */
#include <rte_lcore.h>

#include "weir/base/thread.h"

#include "dataplane_private.h"

/* Workers wake nobody, so their rings are polled: soon after traffic, and seldom without. */
enum { PAUSE_MIN_US = 50, PAUSE_MAX_US = 4000 };

static bool carry(struct dataplane *dataplane)
{
    struct worker *first = dataplane->workers[0];
    bool busy = false;

    for (unsigned i = 0; i < dataplane->platform.setup.workers; i++)
        busy |= host_deliver(dataplane->host, dataplane->workers[i]->tx_targets[HOST_DEVICE].ring);
    if (!host_collect(dataplane->host, first->from_host))
        return busy;
    worker_wake(first);
    return true;
}

static void *run(void *argument)
{
    struct dataplane *dataplane = argument;
    uint64_t pause_us = PAUSE_MIN_US;

    /* For a cache of mbufs. It works without one too. */
    rte_thread_register();
    while (__atomic_load_n(&dataplane->host_thread_runs, __ATOMIC_RELAXED)) {
        host_await(dataplane->host, pause_us);
        pause_us =
            carry(dataplane) ? PAUSE_MIN_US : RTE_MIN(pause_us * 5 / 4, (uint64_t)PAUSE_MAX_US);
        __atomic_add_fetch(&dataplane->host_thread_turns, 1, __ATOMIC_RELAXED);
    }
    rte_thread_unregister();
    return NULL;
}

bool host_thread_start(struct dataplane *dataplane, struct error *error)
{
    if (!dataplane->host)
        return true;
    dataplane->host_thread_runs = true;
    if (thread_start(&dataplane->host_thread, "weir-host", run, dataplane, error))
        return true;
    dataplane->host_thread_runs = false;
    return false;
}

uint64_t dataplane_host_turns(const struct dataplane *dataplane)
{
    return __atomic_load_n(&dataplane->host_thread_turns, __ATOMIC_RELAXED);
}

void host_thread_stop(struct dataplane *dataplane)
{
    if (__atomic_exchange_n(&dataplane->host_thread_runs, false, __ATOMIC_RELAXED))
        pthread_join(dataplane->host_thread, NULL);
}
