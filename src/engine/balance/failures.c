/* Keeps a flow's attempts, counts streaks of failures, and bounds retries. */
#include "balance.h"

enum {
    /* A flow earns a repeat to a silent backend, and a SYN to the next. */
    CREDIT_A_FLOW = 2,
    CREDIT_MAX = 1 << 16,
    /* Beside that, so that a few clients can try many backends. */
    ALLOWANCE_A_SECOND = 100,
    ALLOWANCE_BURST = 256,
};

static struct attempts *place_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    return &ctx->balance->attempts[flow_number(&ctx->flows, flow) % ATTEMPTS_KEPT];
}

static struct attempts attempts_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct attempts *kept = place_of(ctx, flow);

    return flow->retries && kept->flow == flow_number(&ctx->flows, flow) &&
                   kept->created_ms == flow->created_ms
               ? *kept
               : (struct attempts){0};
}

struct attempts attempts_with(const struct worker_ctx *ctx, const struct flow *flow,
                              enum connect_failure cause)
{
    struct attempts attempts = attempts_of(ctx, flow);

    attempts.count = RTE_MIN(attempts.count, (uint8_t)RETRIES_MAX);
    attempts.backends[attempts.count] = flow->id;
    attempts.causes[attempts.count++] = cause;
    return attempts;
}

void attempts_keep(struct worker_ctx *ctx, const struct flow *successor,
                   const struct attempts *attempts)
{
    struct attempts *kept = place_of(ctx, successor);

    *kept = *attempts;
    kept->flow = flow_number(&ctx->flows, successor);
    kept->created_ms = successor->created_ms;
}

static void blame(struct worker_ctx *ctx, uint32_t id, enum connect_failure cause)
{
    struct backend_account *account = &ctx->balance->backends[id];
    uint16_t accepted = accounts_accepted(ctx->all_accounts, id);

    account->streak = account->streak_since == accepted ? account->streak + 1 : 1;
    account->cause = cause;
    /* Last, or the control core might take the streak that is over for the new one. */
    __atomic_store_n(&account->streak_since, accepted, __ATOMIC_RELEASE);
}

void attempts_blame(struct worker_ctx *ctx, const struct flow *flow)
{
    struct attempts attempts = attempts_of(ctx, flow);

    for (unsigned i = 0; i < attempts.count; i++)
        if (attempts.backends[i] != flow->id && ctx_target(ctx, attempts.backends[i])->backend)
            blame(ctx, attempts.backends[i], attempts.causes[i]);
}

bool retry_budget_spend(struct worker_ctx *ctx, uint32_t service)
{
    struct retry_budget *budget = &ctx->balance->budgets[service];
    uint32_t created = ctx->accounts[service].created;
    uint64_t earned = (uint64_t)(created - budget->created) * CREDIT_A_FLOW;

    budget->credit = RTE_MIN(budget->credit + earned, (uint64_t)CREDIT_MAX);
    budget->created = created;
    if (budget->credit) {
        budget->credit--;
    } else if (bucket_fill(&budget->allowance, ctx->now_ms, ALLOWANCE_A_SECOND, ALLOWANCE_BURST)) {
        bucket_spend(&budget->allowance, 1);
    } else {
        service_count(ctx, service, SERVICE_EVENT_RETRY_WITHHELD);
        return false;
    }
    return true;
}
