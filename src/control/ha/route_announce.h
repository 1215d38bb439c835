/* Keeps the routes that the routing daemon learns in step with this node's state. */
#pragma once

#include <event2/event.h>

#include "weir/io/route_export.h"

#include "control/state/running.h"

/* Reasons to announce nothing. Where several hold, the first names the state. */
enum hold { HOLD_STOPPING, HOLD_STALLED, HOLD_DRAINED, HOLD_SYNCING, HOLD_LINK_DOWN, HOLD_BACKUP };

/* Needs running workers and health checks. It follows every commit from then on. */
struct announcer *announcer_create(struct event_base *events, struct running *running,
                                   struct error *error);
/* These two take NULL too. */
void announcer_free(struct announcer *announcer);
void announcer_follow(struct announcer *announcer);

/* True if the hold was not so already. */
bool announcer_hold(struct announcer *announcer, enum hold hold, bool held);
/* A hold's name, or "announcing". */
const char *announcer_state(struct announcer *announcer);
/* Copies those from `first` on that fit, and returns how many there are in all. */
size_t announcer_list(struct announcer *announcer, size_t first, struct announcement *page,
                      size_t room);
