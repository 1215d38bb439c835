/* The fast path of static NAT: plain TCP and UDP between a rule's address and a stranger. */
#pragma once

#include "fastpath.h"

/* Where the rules are too many for the cache, fetches those that a burst will need. */
void static_lane_prefetch(const struct snapshot *snapshot, const struct arrival *first,
                          const struct arrival *end);

/* For LANE_NO_FLOW. */
extern lane_run *const static_lane_runs[FAMILIES];
