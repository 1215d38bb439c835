/* Counts what a flow table really holds, so that a test can find a leak that no counter shows. */
#pragma once

#include "weir/engine/engine.h"

/* All are zero without flows. */
struct audit {
    uint64_t records;       /* that are not free */
    uint64_t index_entries; /* with the marks that they leave in buckets that they passed */
    uint64_t timers;
};

/* Reads the whole table, so it is not for a worker that has packets to serve. */
struct audit engine_audit(const struct engine *engine);
