/* Tells the operator where taking a backend away does less, or more, than the change says. */
#pragma once

#include "reload.h"

/* `next` is a copy of the draft, which gets its backends from DNS here. */
void removals_explain(const struct running *running, struct config *next,
                      struct change_report *report);
