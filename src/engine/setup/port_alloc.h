/* Choosing the address and port that a flow leaves from. */
#pragma once

#include "engine/handoff/message.h"

/* Replaces a refused claim's tuple with a vacant one that this worker owns, if the pool has one. */
void source_suggest(struct engine *engine, unsigned asker, struct message *refused);

/*
 * A step of opening. The reply's source is settled, and its destination is the source that the flow
 * would like; after a refused claim, the one that came back in the answer.
 */
enum drop source_choose(struct engine *engine, struct flow *flow, struct tuple reply);

/* Counts the flow's port as in use, if its service or rule has a pool. */
void source_count_port(struct engine *engine, struct flow *flow);
