#include "partner.h"

#include <rte_cycles.h>
#include <rte_lcore.h>

#include "weir/base/thread.h"

/* Longer than the generator takes over a batch, so that only a busy machine makes a CPU sleep. */
enum { SPIN_US = 200 };

static void await(sem_t *signal)
{
    uint64_t until = rte_rdtsc() + rte_get_tsc_hz() / US_PER_S * SPIN_US;

    while (rte_rdtsc() < until) {
        if (sem_trywait(signal) == 0)
            return;
        rte_pause();
    }
    while (sem_wait(signal) != 0)
        continue; /* a signal came */
}

static void *take_steps(void *argument)
{
    struct partner *partner = argument;

    /* Like any worker, it then has a cache of mbufs. */
    rte_thread_register();
    for (;;) {
        await(&partner->asked);
        station_step(partner->station);
        sem_post(&partner->done);
    }
    return NULL;
}

static int next_cpu(const cpu_set_t *allowed, int own)
{
    for (int step = 1; step < CPU_SETSIZE; step++)
        if (CPU_ISSET((own + step) % CPU_SETSIZE, allowed))
            return (own + step) % CPU_SETSIZE;
    return -1;
}

bool partner_start(struct partner *partner, struct station *station, const cpu_set_t *allowed,
                   struct error *error)
{
    int cpu = next_cpu(allowed, sched_getcpu());
    pthread_t thread;
    cpu_set_t only;

    if (cpu < 0)
        return true;
    partner->station = station;
    sem_init(&partner->asked, 0, 0);
    sem_init(&partner->done, 0, 0);
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (!thread_start(&thread, "weir-bench", take_steps, partner, error))
        return false;
    return pthread_setaffinity_np(thread, sizeof(only), &only) == 0 ||
           fail(error, "cannot move a thread to CPU %d", cpu);
}

void partner_begin_step(struct partner *partner)
{
    sem_post(&partner->asked);
}

void partner_await_step(struct partner *partner)
{
    await(&partner->done);
}
