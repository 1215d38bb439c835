/* The HTTP server on `control.metrics`. */
#pragma once

#include <event2/event.h>

#include "running.h"

struct metrics;

/* Listens only if the configuration says where. NULL if it cannot. */
struct metrics *metrics_create(struct event_base *events, const struct running *running,
                               struct error *error);
void metrics_free(struct metrics *metrics);
