/* Has the workers look for MTU black holes, and puts what they find into words. */
#pragma once

#include "control/state/running.h"

/* Ten times a second. `next_worker` starts at zero. */
void black_holes_work(struct running *running, unsigned *next_worker);
