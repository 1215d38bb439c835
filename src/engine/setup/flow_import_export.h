/* One flow into and out of its portable form. */
#pragma once

#include "weir/flow/portable.h"

#include "engine/core/context.h"

void flow_export(const struct engine *engine, const struct flow *flow, struct portable_flow *out);
enum flow_state portable_state(const struct portable_flow *in);
bool portable_has_expired(const struct engine *engine, const struct portable_flow *in);

/* A pending flow for an original tuple that is free, or NULL if the table is full. */
struct flow *flow_import(struct engine *engine, const struct portable_flow *in);
/* Takes it through the steps that open a flow. */
void flow_import_finish(struct engine *engine, struct flow *flow, const struct portable_flow *in);
