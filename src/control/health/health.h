/* Health checks of backends, over the kernel's sockets and on the control core's event loop. */
#pragma once

#include <event2/event.h>

#include "verdict.h"

struct paths;
struct health;

/*
 * `changed` runs soon after any number of verdicts have changed, and may call health_mark() and
 * health_follow(). Raises the process's limit on descriptors and ignores SIGPIPE.
 */
struct health *health_create(struct event_base *base, void (*changed)(void *context),
                             void *context);
void health_free(struct health *health);

/* Without paths, every failure counts against its backend. */
void health_use_paths(struct health *health, struct paths *paths);
/* After a path has come or gone. */
void health_review_paths(struct health *health);
/* Runs `changed` now, if it is due soon. */
void health_flush(struct health *health);

/*
 * Starts and stops checks to match the configuration, and keeps no pointer into it. A backend that
 * remains keeps its status, and a new one is checked at once. The first call takes the verdicts
 * that the configuration has.
 */
void health_follow(struct health *health, const struct config *config);

/* Gives each backend its verdict. The configuration need not be the one that is followed. */
void health_mark(const struct health *health, struct config *config);

/* NULL if the backend is not checked. */
const struct health_status *health_of(const struct health *health, const char *service,
                                      const struct endpoint *backend);
