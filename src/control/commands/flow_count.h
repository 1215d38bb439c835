/* Flows counted by one of their properties. */
#pragma once

#include <jansson.h>

#include "weir/engine/inspect.h"

#include "control/state/id_names.h"

struct census;

/* NULL if flows cannot be counted by that. */
struct census *census_create(const char *property);
void census_free(struct census *census);

void census_add(struct census *census, const struct registry *registry,
                const struct flow_view *flow);
/* The largest `limit` groups, and how many groups and flows there are in all. */
json_t *census_result(const struct census *census, const struct registry *registry, uint64_t limit);
