/* Counts passes and failures against `rise` and `fall`. */
#include "verdict.h"

struct health_status verdict_resume(struct health_verdict verdict)
{
    return (struct health_status){.failed = verdict.failed,
                                  .passed = verdict.passed,
                                  .unreachable = verdict.unreachable,
                                  .in_doubt = verdict.unreachable,
                                  .misses = verdict.unreachable ? UINT32_MAX : 0,
                                  .at_fault = verdict.failed && !verdict.unreachable};
}

static void count_pass(struct health_status *status, const struct config_health *settings)
{
    status->passes++;
    status->passed = true;
    status->misses = status->blamed = 0;
    status->in_doubt = false;
    /* A backend that may never have been at fault has nothing to prove. */
    if (status->failed && status->at_fault && ++status->streak < settings->rise)
        return;
    status->failed = status->at_fault = false;
    status->streak = 0;
}

static void count_failure(struct health_status *status, const struct config_health *settings)
{
    status->failures++;
    if (!status->failed && ++status->streak < settings->fall)
        return;
    status->failed = true;
    status->streak = 0;
}

void verdict_weigh(struct health_status *status, const struct config_health *settings,
                   enum evidence evidence)
{
    status->misses += status->misses < UINT32_MAX;
    if (evidence == EVIDENCE_PASS)
        count_pass(status, settings);
    else if (evidence == EVIDENCE_NO_PATH)
        status->streak = 0;
    else
        count_failure(status, settings);
    if (evidence == EVIDENCE_FAILURE && ++status->blamed >= settings->fall) {
        status->in_doubt = false;
        status->at_fault = true;
    } else if (evidence > EVIDENCE_FAILURE) {
        status->in_doubt = true;
        status->blamed = 0;
    }
    status->unreachable = status->in_doubt && (status->failed || status->misses >= settings->fall);
}
