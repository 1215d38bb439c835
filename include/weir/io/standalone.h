/* Engines with one snapshot and no devices or threads: for replay and benchmarks. */
#pragma once

#include "weir/config/compile.h"
#include "weir/io/platform.h"

struct standalone {
    struct platform platform;
    struct compiler *compiler;
    struct snapshot *snapshot;
    struct engines *engines;
};

/* `offline` is as in engines_setup. The same seed makes the same choices. */
bool standalone_start(struct standalone *standalone, const struct platform_plan *plan, bool offline,
                      uint64_t seed, struct error *error);
/* Also after a failure, or on a zeroed one. The engines stay, as the platform does. */
void standalone_stop(struct standalone *standalone);
