/* The object that `weirctl --json stats` prints and replay writes to stats.json. */
#pragma once

#include <jansson.h>

#include "weir/config/model.h"
#include "weir/engine/engines.h"
#include "weir/engine/inspect.h"

json_t *stats_json(const struct engines *engines, const struct config *config,
                   const struct snapshot *snapshot);
void stats_put(json_t *object, const char *name, uint64_t value);
uint64_t stats_ports_in_use(const struct engines *engines, const struct snapshot *snapshot);
enum drop stats_commonest_drop(const struct counters *counters);
