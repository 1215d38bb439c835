/* The HTTP server on `control.metrics`. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

struct metrics;

/* NULL if it cannot listen. */
struct metrics *metrics_create(struct event_base *events, const struct running *running,
                               struct error *error);
/* Takes NULL too. */
void metrics_free(struct metrics *metrics);
