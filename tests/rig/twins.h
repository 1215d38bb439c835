/*
 * Two boxes that get the same bursts. One is traced, so it takes the slow path where the other
 * takes the fast one, and their mbufs come with different litter. Neither may make a difference.
 */
#pragma once

#include "box.h"

enum { FAST, GENERAL, TWINS };

/* These fail the test at the first difference. */
void twins_compare_frames(struct box *const twins[TWINS]);
void twins_compare_counters(struct box *const twins[TWINS], unsigned worker);
/* Accounts, events, and all that a flow would take into a state file. */
void twins_compare_state(struct box *const twins[TWINS], unsigned worker);
