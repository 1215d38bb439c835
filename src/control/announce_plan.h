/* Which prefixes this node asks routers for, and how strongly. */
#pragma once

#include "weir/io/beacon.h"
#include "weir/policy/snapshot.h"

#include "health.h"

enum { METRIC_ACTIVE = 100, METRIC_STANDBY = 200 };

struct plan {
    struct announcements announcements; /* settled; the caller frees the items */
    bool awaits_checks;                 /* some address lacks only a first passed check */
};

/* With `proof`, a backend that is checked counts only once it has passed. */
struct plan plan_announcements(const struct config *config, const struct snapshot *snapshot,
                               const struct health *proof);
