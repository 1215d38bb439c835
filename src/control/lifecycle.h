/* Starting and stopping the daemon's parts, in their order. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

/* Takes the configuration, opens devices and restores. Stop it even after a failure. */
bool running_start(struct running *running, const char *path, struct config *config,
                   struct event_base *events, struct error *error);
/* Starts the workers. A start that is given up before this leaves the state file as it was. */
bool running_launch(struct running *running, struct error *error);
/* Starts the health checks, which follow every change and publish their own verdicts. */
void running_check_health(struct running *running, struct event_base *events);
void running_stop(struct running *running);
