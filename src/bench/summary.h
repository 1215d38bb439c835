/* Results as tables, row by row as they come, or as JSON at the end. */
#pragma once

#include <jansson.h>

#include "measure.h"

struct summary {
    bool json;
    json_t *costs, *pauses, *skipped;
    const char *heading; /* the last that was printed */
    uint64_t tsc_hz;
    bool hugepages;
};

struct summary summary_begin(bool json);
void summary_add(struct summary *summary, const struct scenario *scenario,
                 const struct bench_result *result);
void summary_skip(struct summary *summary, const struct scenario *scenario, const char *reason);
void summary_end(struct summary *summary);
