/* What `explain` lends to the steps of flow set-up, in place of what they would change. */
#pragma once

#include "message.h"

struct dry_run {
    struct message request; /* that a step would have sent */
    unsigned worker;        /* and to whom */
    uint64_t cursor;
};

/* A service's place in its schedule. A dry run moves a copy. */
static inline uint64_t *account_cursor(struct worker_ctx *ctx, uint32_t id)
{
    if (likely(!ctx->dry_run))
        return &ctx->accounts[id].cursor;
    ctx->dry_run->cursor = ctx->accounts[id].cursor;
    return &ctx->dry_run->cursor;
}
