/*
 * Addresses that the configuration no longer gives weir, but that open connections still use. Each
 * worker counts its own, and the control core keeps them in the snapshot until none is left.
 */
#pragma once

#include "engine/core/context.h"

size_t retired_bytes(uint32_t records);
bool retired_create(struct engine *engine, uint32_t records, int socket, struct random *random);

/* Counts the flow on those of its addresses that are retired now, and on no other. */
void retired_review(struct engine *engine, struct flow *flow);
/* For a flow that has closed or is ending. */
void retired_forget(struct engine *engine, struct flow *flow);
