/* The fast path of flows: plain TCP and UDP of open flows that keep their family. */
#pragma once

#include "fastpath.h"

extern lane_run *const flow_lane_runs[FAMILIES];
