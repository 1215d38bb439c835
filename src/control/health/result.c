#include "result.h"

#include <stdio.h>

static enum evidence excuse(struct result *result, enum evidence evidence, const char *cause)
{
    snprintf(result->cause, sizeof(result->cause), "cannot reach it: %.*s",
             (int)(sizeof(result->cause) - sizeof("cannot reach it: ")), cause);
    return evidence;
}

static enum evidence weigh_silence(struct result *result, struct paths *paths,
                                   const struct attempt *attempt)
{
    struct error cause;
    enum silence silence =
        paths_explain_silence(paths, attempt->backend, attempt->started_ms, attempt->last, &cause);

    if (silence == SILENCE_UNDECIDED)
        return EVIDENCE_UNDECIDED;
    if (silence == SILENCE_REMOTE)
        return EVIDENCE_FAILURE;
    /* A backend that has never passed has no good verdict to keep. */
    if (silence == SILENCE_AMBIGUOUS || (silence == SILENCE_NEW_LINK && !attempt->has_passed))
        return EVIDENCE_DOUBTFUL_FAILURE;
    return excuse(result, EVIDENCE_NO_PATH, cause.text);
}

enum evidence result_evidence(struct result *result, struct paths *paths,
                              const struct attempt *attempt)
{
    enum outcome outcome = result->outcome;

    if (outcome == OUTCOME_UNTRIED)
        return paths && paths_to(paths, attempt->backend) == PATH_DOWN ? EVIDENCE_NO_PATH
                                                                       : EVIDENCE_NONE;
    if (paths && outcome == OUTCOME_SILENT)
        return weigh_silence(result, paths, attempt);
    if (paths)
        paths_note_answer(paths, attempt->backend);
    return outcome == OUTCOME_PASSED ? EVIDENCE_PASS : EVIDENCE_FAILURE;
}
