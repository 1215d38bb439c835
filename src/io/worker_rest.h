/* What a worker that may sleep does between its turns. */
#pragma once

#include "weir/io/worker.h"

/* After every turn. `idle_cycles` have passed since the last one that had work. */
void worker_rest(struct worker *worker, uint64_t idle_cycles);
