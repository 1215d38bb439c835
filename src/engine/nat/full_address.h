/* The public addresses on which a flow lately found no port to spare, for the operator to see. */
#pragma once

#include "engine/core/context.h"

void full_address_note(struct engine *engine, const struct pool *pool, const struct addr *addr);
