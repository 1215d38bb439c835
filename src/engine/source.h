/* Choosing the address and port that a flow leaves from. */
#pragma once

#include "state.h"

/*
 * A step of opening. The reply's source is settled, and its destination is the source that the flow
 * would like; after a refused claim, the one that it could not have.
 */
enum drop source_choose(struct engine *engine, struct flow *flow, struct tuple reply);

/* Counts the flow's port as in use, if its service or rule has a pool. */
void source_count_port(struct engine *engine, struct flow *flow);
