/* What the nodes of a cluster should have alike, in a few bytes that they can compare. */
#pragma once

#include "weir/config/model.h"

enum { DIGEST_SECTIONS = 10 };

/* Each is zero for a section that is absent. Only the firewall's order counts. */
struct config_digest {
    uint64_t sections[DIGEST_SECTIONS];
};

extern const char *const digest_keys[DIGEST_SECTIONS];

struct config_digest config_digest(const struct config *config);
