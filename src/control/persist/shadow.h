/*
 * Shared memory that outlasts the process, for what must be right up to the instant of a crash:
 * which flows of the state file have ended, and which ports may be in use. Workers write to it as
 * to any memory, and no disk can make them wait.
 */
#pragma once

#include "weir/engine/journal.h"

#include "state_place.h"

struct shadow;

/* The last run's, or NULL. */
struct shadow *shadow_open(const struct state_place *place);
/* Once that is removed. `clock_offset_ms` leads from clock_ms() to the engines' clock. */
struct shadow *shadow_create(const struct state_place *place, const struct engines *engines,
                             uint64_t run, uint64_t clock_offset_ms, struct error *error);
/* Takes NULL too. */
void shadow_close(struct shadow *shadow);
void shadow_remove(const struct state_place *place);

uint64_t shadow_run(const struct shadow *shadow);
/* Zero for a record that the run did not have. */
uint32_t shadow_stamp(const struct shadow *shadow, unsigned worker, uint32_t number);
/* Sets the stamps and the ports. */
void shadow_link(const struct shadow *shadow, unsigned worker, struct journal_link *link);

/* Before any flow is restored. */
void shadow_adopt_layout(const struct shadow *shadow, const struct engines *engines);
/* After that. Also quarantines the ports that were on offer from `*since_ms`, or ever if NULL. */
void shadow_restore_ports(const struct shadow *shadow, const struct engines *engines,
                          const uint32_t *since_ms);
