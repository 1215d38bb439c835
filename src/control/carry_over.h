/* What outlasts a reload. */
#pragma once

#include "weir/config/model.h"

/*
 * Gives `next`, which comes from the file, what no file says: health verdicts, SYN proxies that
 * have turned themselves on, and drains that `filed`, the file before, did not ask for.
 */
void carry_over(struct config *next, const struct config *running, const struct config *filed);
