/* Keeps in the snapshot just those retired addresses that connections still use. */
#pragma once

#include "weir/engine/addresses.h"

#include "running.h"

struct retired_uses {
    struct retired_use *items; /* by address, summed over the workers */
    size_t count;
};

/* The caller frees the items. */
struct retired_uses retired_collect(const struct running *running);

/* Does nothing until the workers have looked over their flows, or if nothing has changed. */
void retired_settle(struct running *running);
/* After a change: gives the workers a moment, so that an unused address goes at once. */
void retired_settle_soon(struct running *running);
