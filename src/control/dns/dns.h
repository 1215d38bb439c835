/* Keeps each service's backends in step with its names. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

/* These set and clear `running->dns`. Between them every commit is followed. */
void dns_start(struct running *running, struct event_base *events);
void dns_stop(struct running *running);

struct dns_status {
    uint64_t lookups, failures;
    uint64_t answered_ms; /* of the last good answer in this run, or zero */
    struct error cause;   /* empty unless the last lookup has failed */
};

/* Zeroes for a name that is not followed. */
const struct dns_status *dns_status(const struct running *running, const char *service,
                                    const char *dns);
