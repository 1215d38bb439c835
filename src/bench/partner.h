/* A thread that takes a station's steps on another CPU. It lasts as long as the process. */
#pragma once

#include <sched.h>

#include "station.h"

struct partner {
    struct station *station; /* NULL if there is no thread */
    sem_t asked, done;
};

/* Does nothing if `allowed` holds no CPU but the caller's. */
bool partner_start(struct partner *partner, struct station *station, const cpu_set_t *allowed,
                   struct error *error);
void partner_begin_step(struct partner *partner);
void partner_await_step(struct partner *partner);
