/* What a turn does for flows that no packet visits: timers, and the review after a change. */
#pragma once

#include "engine/core/context.h"

/* Has every flow looked over for a changed fate or timeout. */
void flows_review(struct engine *engine);
/* A bounded share of expiry and review. True if there was any. */
bool flows_work(struct engine *engine);
uint64_t flows_next_ms(const struct engine *engine);
