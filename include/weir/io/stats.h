/* The object that `weirctl --json stats` prints and replay writes to stats.json. */
#pragma once

#include <jansson.h>

#include "weir/config/model.h"
#include "weir/engine/engines.h"

json_t *stats_json(const struct engines *engines, const struct config *config,
                   const struct snapshot *snapshot);
