/*
 * Two harnesses that get the same bursts. One is traced, so it takes the slow path where the other
 * takes the fast one, and their mbufs come with different garbage. Neither may make a difference.
 */
#pragma once

#include "harness.h"

enum { FAST, SLOW, PAIR_SIZE };

/* A stub's worker would give a reply another IP identification than the flow's does. */
void pair_fix_identifications(struct harness *const pair[PAIR_SIZE]);

/* These fail the test at the first difference. */
void pair_compare_frames(struct harness *const pair[PAIR_SIZE]);
void pair_compare_counters(struct harness *const pair[PAIR_SIZE], unsigned worker);
void pair_compare_sums(struct harness *const pair[PAIR_SIZE]);
/* Accounts, events, and all that a flow would take into a state file. */
void pair_compare_state(struct harness *const pair[PAIR_SIZE], unsigned worker);
