/* From the results of a backend's checks to its verdict. */
#pragma once

#include "weir/config/model.h"
#include "weir/config/runtime.h"

enum { HEALTH_CAUSE_SIZE = 96 };

struct health_status {
    bool failed, passed, unreachable; /* as in struct health_verdict */
    uint32_t streak;                  /* the latest results in a row that are against the verdict */
    uint64_t passes, failures;        /* checks that did not count are in neither */
    char cause[HEALTH_CAUSE_SIZE];    /* of the latest check that did not pass; may be empty */

    uint32_t misses; /* checks since the last pass */
    uint32_t blamed; /* of those, the latest in a row that were surely the backend's fault */
    bool in_doubt;   /* the path has been suspect, and too few of those have come since */
    bool answers;    /* its latest check had an answer, if a wrong one */
    bool at_fault;   /* enough of them have come since it was last up */
};

enum evidence {
    EVIDENCE_PASS,
    EVIDENCE_FAILURE,
    EVIDENCE_DOUBTFUL_FAILURE, /* counts towards the verdict, but must end no flow */
    EVIDENCE_NO_PATH,          /* does not count */
    EVIDENCE_NONE,             /* the host could not make the check, which says nothing of flows */
    EVIDENCE_UNDECIDED,
};

/* Goes on from the verdict of an earlier run. */
struct health_status verdict_resume(struct health_verdict verdict);
/* For evidence before EVIDENCE_NONE. */
void verdict_weigh(struct health_status *status, const struct config_health *settings,
                   enum evidence evidence);
