/* The fast path of static NAT: plain TCP and UDP between a rule's address and an external address.
 */
#pragma once

#include "fastpath.h"

/* Where the rules are too many for the cache, fetches those that a burst will need. */
void static_fastpath_prefetch(const struct snapshot *snapshot, const struct rx_packet *first,
                              const struct rx_packet *end);

/* For FASTPATH_NO_FLOW. */
extern fastpath_run *const static_fastpath_runs[FAMILIES];
