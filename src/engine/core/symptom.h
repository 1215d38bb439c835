/* Counts a symptom, and leaves an example of it for the control core. */
#pragma once

#include "context.h"

static inline void symptom_report(struct worker_ctx *ctx, enum symptom_kind kind,
                                  struct symptom symptom)
{
    struct symptom_box *box = &ctx->symptoms[kind];

    __atomic_store_n(&box->count, box->count + 1, __ATOMIC_RELAXED);
    if (__atomic_load_n(&box->full, __ATOMIC_ACQUIRE))
        return;
    box->example = symptom;
    box->example.at_ms = ctx->now_ms;
    __atomic_store_n(&box->full, true, __ATOMIC_RELEASE);
}
