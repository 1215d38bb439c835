/* How well this node can forward, by the state of the links and gateways that it needs. */
#pragma once

#include "control/health/paths.h"

struct forwarding {
    unsigned faults; /* comparable between nodes; more is worse */
    bool impossible; /* no service or rule can work */
};

struct forwarding forwarding_assess(const struct config *config, const struct snapshot *snapshot,
                                    const struct paths *paths);
