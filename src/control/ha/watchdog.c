/* Samples each worker's progress and CPU time, and reports stalls. */
#include "watchdog.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/base/thread.h"

/* A worker that only waits for a CPU is given this many times as long. */
enum { LOOK_MS = 50, RUNNABLE_PATIENCE = 10 };

struct watched {
    struct thread_sample sample;
    uint32_t blame_ms;
};

struct watchdog {
    struct dataplane *dataplane;
    uint32_t stall_ms;
    void (*changed)(void *context, bool stalled);
    void *context;
    pthread_t thread;
    bool stop;
    struct watched workers[WORKERS_MAX];
};

uint32_t watchdog_blame_ms(const struct thread_sample *before, const struct thread_sample *now,
                           uint32_t between_ms)
{
    uint64_t ran_ms = now->cpu_ms > before->cpu_ms ? now->cpu_ms - before->cpu_ms : 0;

    return now->runnable ? MAX(MIN(ran_ms, between_ms), between_ms / RUNNABLE_PATIENCE)
                         : between_ms;
}

/* Without /proc a worker counts as waiting for a CPU, which errs on the side of patience. */
static struct thread_sample take_sample(struct worker_progress progress)
{
    char text[512], state = 'R';
    uint64_t user = 0, system = 0;

    snprintf(text, sizeof(text), "/proc/self/task/%d/stat", progress.thread);

    FILE *file = fopen(text, "re");
    const char *at = file && fgets(text, sizeof(text), file) ? strrchr(text, ')') : NULL;

    /* proc(5): after the name come the state, ten other fields and the two CPU times. */
    if (at) /* NOLINTNEXTLINE(cert-err34-c): the kernel's numbers fit. */
        sscanf(at, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64 " %" SCNu64, &state,
               &user, &system);
    if (file)
        fclose(file);
    return (struct thread_sample){progress.cycles, (user + system) * 1000 / sysconf(_SC_CLK_TCK),
                                  state == 'R'};
}

/* Counts looks, not the clock, so a pause of the whole machine is held against nobody. */
static bool has_stalled(struct watchdog *watchdog, unsigned index)
{
    struct watched *watched = &watchdog->workers[index];
    struct thread_sample sample =
        take_sample(dataplane_worker_progress(watchdog->dataplane, index));
    bool before = watched->blame_ms >= watchdog->stall_ms;

    if (sample.progress != watched->sample.progress)
        watched->blame_ms = 0;
    else if (!before)
        watched->blame_ms += watchdog_blame_ms(&watched->sample, &sample, LOOK_MS);
    watched->sample = sample;

    bool now = watched->blame_ms >= watchdog->stall_ms;

    if (now != before)
        log_line(now ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "worker %u %s", index,
                 now ? "has stalled" : "runs again");
    return now;
}

static void *watch(void *argument)
{
    struct watchdog *watchdog = argument;
    unsigned workers = engines_count(dataplane_engines(watchdog->dataplane));
    bool reported = false;

    while (!__atomic_load_n(&watchdog->stop, __ATOMIC_RELAXED)) {
        bool stalled = false;

        for (unsigned i = 0; i < workers; i++)
            stalled |= has_stalled(watchdog, i);
        if (stalled != reported)
            watchdog->changed(watchdog->context, stalled);
        reported = stalled;
        usleep(LOOK_MS * 1000);
    }
    return NULL;
}

struct watchdog *watchdog_start(struct dataplane *dataplane, uint32_t stall_ms,
                                void (*changed)(void *context, bool stalled), void *context,
                                struct error *error)
{
    struct watchdog *watchdog = xcalloc(1, sizeof(*watchdog));

    *watchdog = (struct watchdog){
        .dataplane = dataplane, .stall_ms = stall_ms, .changed = changed, .context = context};

    if (thread_start(&watchdog->thread, "weir-watchdog", watch, watchdog, error))
        return watchdog;
    free(watchdog);
    return NULL;
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (!watchdog)
        return;
    __atomic_store_n(&watchdog->stop, true, __ATOMIC_RELAXED);
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}
