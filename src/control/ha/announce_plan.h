/* Which prefixes this node asks routers for, and how strongly. */
#pragma once

#include "weir/io/route_export.h"

#include "control/state/running.h"

/* The last is added for an address that routers should send here only if no other node has it. */
enum { METRIC_ACTIVE = 100, METRIC_STANDBY = 200, METRIC_LAST_RESORT = 200 };

struct plan {
    struct announcements announcements; /* settled; the caller frees the items */
    bool awaits_checks;                 /* some address lacks only a first passed check */
    bool depends_on_flows;              /* it may change with no change of a verdict or a path */
};

/* With `needs_proof`, a backend that is checked counts only once it has passed in this run. */
struct plan plan_announcements(const struct running *running, bool needs_proof);
