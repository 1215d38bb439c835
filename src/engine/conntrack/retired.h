/*
 * Addresses that the configuration no longer gives weir, but that open connections still use. Each
 * worker counts its own, and the control core keeps them in the snapshot until none is left.
 */
#pragma once

#include "weir/engine/addresses.h"

#include "engine/core/context.h"

size_t retired_bytes(uint32_t records);
bool retired_create(struct worker_ctx *ctx, uint32_t records, int socket, struct random *random);

/* Counts the flow on those of its addresses that are retired now, and on no other. */
void retired_review(struct worker_ctx *ctx, struct flow *flow);
/* For a flow that has closed or is ending. */
void retired_forget(struct worker_ctx *ctx, struct flow *flow);
unsigned retired_list(const struct worker_ctx *ctx, struct retired_use uses[RETIRED_MAX]);
