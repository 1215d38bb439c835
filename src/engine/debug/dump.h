/* Flows and hops as those outside the engine see them. */
#pragma once

#include "engine/core/context.h"

struct flow_view flow_view_of(const struct engine *engine, const struct flow *flow);
/* For a hop up to HOP_STATIC. */
struct neighbor_view hop_view_of(const struct engine *engine, const struct hop *hop);

/* Only while there is a flow observer. */
void flow_tell(const struct engine *engine, const struct flow *flow, bool opened);
