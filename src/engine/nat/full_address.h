/* The public addresses on which a flow lately found no port to spare, for the operator to see. */
#pragma once

#include "weir/engine/addresses.h"

#include "nat.h"

void full_address_note(struct worker_ctx *ctx, const struct pool *pool, const struct addr *addr);
/* From any thread. Adds this worker's to a list of `count`, and returns its new length. */
unsigned full_addresses_add(const struct nat *nat, const struct snapshot *snapshot,
                            const struct pool *pool, uint64_t now_ms,
                            struct addr addresses[FULL_ADDRESSES_MAX], unsigned count);
