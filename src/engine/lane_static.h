/* The fast path of static NAT: plain TCP and UDP between a rule's address and a stranger. */
#pragma once

#include "lane.h"

/* Moves the frames that it could take from LANE_NO_FLOW to LANE_STATIC. */
void static_lane_gather(const struct snapshot *snapshot, struct arrival *first,
                        const struct arrival *end);

extern lane_run *const static_lane_runs[FAMILIES];
