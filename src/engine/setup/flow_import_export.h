/* One flow into and out of its wire form. */
#pragma once

#include "weir/engine/transfer.h"

#include "engine/core/context.h"

void flow_export(const struct worker_ctx *ctx, const struct flow *flow, struct wire_flow *out);
enum flow_state wire_state(const struct wire_flow *in);
bool wire_has_expired(const struct worker_ctx *ctx, const struct wire_flow *in);

/* A pending flow for an original tuple that is free, or NULL if the table is full. */
struct flow *flow_import(struct worker_ctx *ctx, const struct wire_flow *in);
/* Its steps. It takes up its share of what spans flows, and goes on without if that has gone. */
enum drop flow_import_rejoin(struct worker_ctx *ctx, struct flow *flow, const struct wire_flow *in);
/*
 * All of that for a flow from the state file, unless it has expired or its tuple is taken. Only a
 * copy has an origin.
 */
void flow_restore(struct worker_ctx *ctx, const struct wire_flow *in,
                  const struct copy_origin *origin);
