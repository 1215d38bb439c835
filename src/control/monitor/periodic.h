/* Periodic tasks: `synproxy: auto`, ejection, the end of drains, warnings of drops, and freeing
 * ids. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

struct periodic *periodic_create(struct event_base *events, struct running *running);
void periodic_free(struct periodic *periodic);

/* Frees the ids of removed things whose flows have all ended. */
void running_reclaim(struct running *running);
