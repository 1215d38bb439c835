/* What the rest of the engine needs to know of rehearsals. */
#pragma once

#include "engine/handoff/message.h"

/* Stands in for the rings of an understudy. There is always room. */
bool rehearsal_post(struct rehearsal *rehearsal, unsigned worker, const struct message *message);
