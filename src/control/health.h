/* Health checks of backends, over the kernel's sockets and on the control core's event loop. */
#pragma once

#include <event2/event.h>

#include "weir/config/model.h"

enum { HEALTH_CAUSE_SIZE = 96 };

struct health_status {
    bool failed;
    uint32_t streak;               /* the latest results in a row that are against the verdict */
    uint64_t passes, failures;     /* checks that weir itself could not make are in neither */
    char cause[HEALTH_CAUSE_SIZE]; /* of the latest check that did not pass; may be empty */
};

struct health;

/*
 * `changed` runs soon after any number of verdicts have changed, and may call health_mark() and
 * health_follow(). Raises the process's limit on descriptors and ignores SIGPIPE.
 */
struct health *health_create(struct event_base *base, void (*changed)(void *context),
                             void *context);
void health_free(struct health *health);

/*
 * Starts and stops checks to match the configuration, and keeps no pointer into it. A backend that
 * remains keeps its status, and a new one counts as healthy.
 */
void health_follow(struct health *health, const struct config *config);

/* Sets `failed` for each backend. The configuration need not be the one that is followed. */
void health_mark(const struct health *health, struct config *config);

/* NULL if the backend is not checked. */
const struct health_status *health_of(const struct health *health, const char *service,
                                      const struct endpoint *backend);
