/* What the rest of the engine needs to know of `explain`. */
#pragma once

#include "engine/handoff/message.h"

/* Stands in for the rings of a dry-run engine. There is always room. */
bool explainer_post(struct explainer *explainer, unsigned worker, const struct message *message);
