/* What the result of a check says of its backend, given the state of weir's path to it. */
#pragma once

#include "paths.h"
#include "probe.h"

struct attempt {
    const struct addr *backend;
    uint64_t started_ms;
    bool has_passed; /* at some time before */
    bool last;       /* the path has had its time, so the answer must not be EVIDENCE_UNDECIDED */
};

/* If the check does not count, the result's cause says why. `paths` may be NULL. */
enum evidence result_evidence(struct result *result, struct paths *paths,
                              const struct attempt *attempt);
