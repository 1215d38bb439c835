/* Which prefixes this node asks routers for, and how strongly. */
#pragma once

#include "weir/io/route_export.h"

#include "control/state/running.h"

/* The last is added for an address that routers should send here only if no other node has it. */
enum { METRIC_ACTIVE = 100, METRIC_STANDBY = 200, METRIC_LAST_RESORT = 200 };

struct announce_plan {
    /*
     * Some address lacks only a first passed check. Start with it set: a backend that has yet to
     * pass is no reason to draw traffic from other nodes. Later, doubting a new backend would
     * withdraw an address from all nodes at once.
     */
    bool awaits_checks;
    bool depends_on_flows; /* it may change with no change of a verdict or a path */
    uint8_t fitness[SERVICE_IDS_MAX][FAMILIES]; /* of each service's best backend */
};

/* Looks at the backends of the service with this id. True if the announcements may differ now. */
bool plan_assess(struct announce_plan *plan, const struct running *running, uint32_t id);
/* From the latest assessments. They are settled, and the caller frees the items. */
struct announcements plan_announcements(struct announce_plan *plan, const struct running *running);
