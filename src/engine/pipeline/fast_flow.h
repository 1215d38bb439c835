/* The fast path of flows: plain TCP and UDP of open flows that keep their family. */
#pragma once

#include "fastpath.h"

extern fastpath_run *const flow_fastpath_runs[FAMILIES];
