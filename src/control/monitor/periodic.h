/* The control core's rounds: `synproxy: auto`, the end of drains, warnings of drops, and ids. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

struct monitor *monitor_create(struct event_base *events, struct running *running);
void monitor_free(struct monitor *monitor);

/* Frees the ids of removed things whose flows have all ended. */
void running_reclaim(struct running *running);
