/*
 * An idle worker polls on for a moment, and then rests. If all queues are sockets or taps, it
 * waits on them, and whoever gives it other work wakes it. A card cannot be waited on, so there it
 * naps for a growing share of the time that it has idled.
 */
#include "worker_rest.h"

#include <errno.h>
#include <sys/eventfd.h>

#include <rte_cycles.h>

#include "weir/base/clock.h"

/* The longest rest is one tick of the engine's timers. */
enum { SPIN_US = 20, NAP_MIN_US = 30, NAP_SHARE = 16, REST_MAX_US = 1000 };

void worker_wake(struct worker *worker)
{
    if (!__atomic_exchange_n(&worker->alarm_rings, true, __ATOMIC_SEQ_CST))
        eventfd_write(worker->alarm, 1);
}

static bool has_work_for(const struct worker *worker, const struct worker *other)
{
    for (unsigned i = 0; i < worker->shared->device_count; i++)
        if (worker->tx_targets[i].carrier == other && !rte_ring_empty(worker->tx_targets[i].ring))
            return true;
    return engine_has_sent_to(worker->engine, other->index);
}

/*
 * A worker says that it waits, and takes one more turn before it does. With a barrier on each side,
 * either that turn finds what was put in its rings, or the sender finds it waiting.
 */
static void wake_others(const struct worker *worker)
{
    rte_smp_mb();
    for (unsigned i = 0; i < worker->shared->worker_count; i++) {
        struct worker *other = worker->shared->workers[i];

        if (other != worker && __atomic_load_n(&other->waiting, __ATOMIC_RELAXED) &&
            has_work_for(worker, other))
            worker_wake(other);
    }
}

static void set_waiting(struct worker *worker, bool waiting)
{
    __atomic_store_n(&worker->waiting, waiting, __ATOMIC_RELAXED);
    rte_smp_mb();
}

/* False if a descriptor has an error, as when its link is down, and so cannot be waited on. */
static bool wait_on(struct worker *worker, unsigned wakers, uint64_t microseconds)
{
    struct timespec limit = {.tv_nsec = (long)(microseconds * (NS_PER_S / US_PER_S))};

    if (ppoll(worker->wakers, wakers, &limit, NULL) < 0)
        return errno == EINTR;
    if (worker->wakers[0].revents) {
        eventfd_read(worker->alarm, &(eventfd_t){0});
        /* An exchange, so that the next turn sees the work of all who found it ringing. */
        (void)__atomic_exchange_n(&worker->alarm_rings, false, __ATOMIC_SEQ_CST);
        return true;
    }
    for (unsigned i = 1; i < wakers; i++)
        if (worker->wakers[i].revents & ~POLLIN)
            return false;
    return true;
}

void worker_rest(struct worker *worker, uint64_t idle_cycles)
{
    const struct worker_shared *shared = worker->shared;
    uint64_t idle_us = idle_cycles ? idle_cycles / (rte_get_tsc_hz() / US_PER_S) : 0;
    uint64_t nap_us = RTE_MIN(NAP_MIN_US + idle_us / NAP_SHARE, (uint64_t)REST_MAX_US);
    bool rests = idle_us >= SPIN_US;

    if (shared->on_sockets)
        wake_others(worker);
    if (shared->on_sockets && worker->waiting != rests) {
        set_waiting(worker, rests);
        return;
    }
    /* A cluster's messages wake nobody. */
    if (rests && !wait_on(worker, worker->waker_count,
                          shared->on_sockets && !shared->has_cluster ? REST_MAX_US : nap_us))
        wait_on(worker, 1, nap_us);
}
