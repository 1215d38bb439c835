/* What the nodes of a cluster should have alike, in a few bytes that they can compare. */
#pragma once

#include "weir/config/model.h"

enum { DIGEST_SECTIONS = 8 };

/* Each is zero for a section that is absent. The order in a list or a map does not count. */
struct config_digest {
    uint64_t sections[DIGEST_SECTIONS];
};

extern const char *const digest_keys[DIGEST_SECTIONS];

struct config_digest config_digest(const struct config *config);
