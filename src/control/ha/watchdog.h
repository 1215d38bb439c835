/*
 * Notices a worker that has stopped taking turns. It has a thread of its own, because the control
 * core waits for workers, and so stalls with them.
 */
#pragma once

#include "weir/io/dataplane.h"

/* One look at a worker's thread. */
struct thread_sample {
    uint64_t progress; /* differs after every turn */
    uint64_t cpu_ms;
    bool runnable;
};

/* How much of the time between two looks counts towards a stall, if no turn ended in it. */
uint32_t watchdog_blame_ms(const struct thread_sample *before, const struct thread_sample *now,
                           uint32_t between_ms);

struct watchdog;

/* `changed` runs on the watchdog's thread, when the first worker stalls and the last recovers. */
struct watchdog *watchdog_start(struct dataplane *dataplane, uint32_t stall_ms,
                                void (*changed)(void *context, bool stalled), void *context,
                                struct error *error);
/* Takes NULL too. Call it before the workers stop. */
void watchdog_stop(struct watchdog *watchdog);
