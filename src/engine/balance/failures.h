/*
 * Backends that fail to take a new flow: which ones a flow has tried, what retries may cost, and
 * the streaks by which the control core ejects a backend.
 *
 * A failure joins a streak only once another backend has taken the flow and its client has
 * completed the handshake. So neither a forged SYN nor a port that is closed everywhere counts.
 */
#pragma once

#include "engine/core/context.h"
#include "engine/core/token_bucket.h"

enum { ATTEMPTS_KEPT = 4096 };

/* The record has no room for these. Another flow may overwrite them, and then they are forgotten.
 */
struct attempts {
    uint32_t flow, created_ms; /* whose they are */
    uint32_t backends[RETRIES_MAX + 1];
    uint8_t causes[RETRIES_MAX + 1];
    uint8_t count;
};

/* For the packets that retries add on behalf of clients whose addresses may be forged. */
struct retry_budget {
    struct bucket allowance;
    uint32_t credit;
    uint32_t created; /* the service's flows that have earned it */
};

/* The backends that the flow has tried, and last its own, which fails for this cause. */
struct attempts attempts_with(const struct worker_ctx *ctx, const struct flow *flow,
                              enum connect_failure cause);
void attempts_keep(struct worker_ctx *ctx, const struct flow *successor,
                   const struct attempts *attempts);
/* Once the flow has proved that they could have been served. */
void attempts_blame(struct worker_ctx *ctx, const struct flow *flow);

/* False if the service has spent all that it may. */
bool retry_budget_spend(struct worker_ctx *ctx, uint32_t service);
