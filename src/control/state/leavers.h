/*
 * Removing a backend ends its UDP flows, and so loses the answers that are on their way. One that
 * is declared away is therefore drained for a moment first.
 */
#pragma once

#include "running.h"

/* No longer, because a busy flow never ends by itself. */
enum { UDP_DRAIN_MS = 2000 };

/*
 * Gives the draft the backends that are still draining, and with `drains_more` also those that it
 * takes away. True if there are any.
 */
bool leavers_carry(const struct running *running, struct config *draft, bool drains_more);
