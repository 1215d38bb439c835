/* What the engines know of weir's own addresses: which are full, and which are still in use. */
#pragma once

#include "weir/engine/engines.h"

enum { FULL_FOR_MS = 60000, FULL_ADDRESSES_MAX = 256 };

/* The pool's addresses that had no port to spare for a flow lately. From any thread. */
unsigned engines_full_addresses(const struct engines *engines, const struct snapshot *snapshot,
                                const struct pool *pool, uint64_t now_ms,
                                struct addr addresses[FULL_ADDRESSES_MAX]);

/* The most retired addresses that one worker's connections can keep. */
enum { RETIRED_MAX = 1 << 14 };

struct retired_use {
    struct retired_address address;
    uint32_t connections;
};

/* Whether every worker has looked its flows over under this snapshot. From any thread. */
bool engines_has_reviewed(const struct engines *engines, const struct snapshot *snapshot);
/* It rises whenever a worker's list of retired addresses changes. From any thread. */
uint64_t engines_retired_changes(const struct engines *engines);
/* On the worker's thread. Returns how many. */
unsigned engine_list_retired(const struct engine *engine, struct retired_use uses[RETIRED_MAX]);
