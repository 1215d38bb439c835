/* Counts a symptom, and leaves an example of it for the control core. */
#pragma once

#include "context.h"

static inline void symptom_report(struct worker_ctx *ctx, enum symptom_kind kind,
                                  struct symptom symptom)
{
    struct symptom_box *box = &ctx->symptoms[kind];

    __atomic_store_n(&box->count, box->count + 1, __ATOMIC_RELAXED);
    if (box->written - __atomic_load_n(&box->taken, __ATOMIC_ACQUIRE) == SYMPTOM_EXAMPLES)
        return;
    symptom.at_ms = ctx->now_ms;
    box->examples[box->written % SYMPTOM_EXAMPLES] = symptom;
    __atomic_store_n(&box->written, box->written + 1, __ATOMIC_RELEASE);
}
