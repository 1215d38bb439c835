/* `control.state-file`: what one run of weir leaves for the next. */
#pragma once

#include <event2/event.h>

#include "control/state/running.h"

/* Chooses the file, and holds it against other daemons. False if another has the one named. */
bool state_file_open(struct running *running, struct event_base *events, struct error *error);
void state_file_close(struct state_file *file);
/* NULL if this weir keeps no state. */
const char *state_file_path(const struct state_file *file);

/*
 * Before the workers start. Logs what it did, and sets aside a file that cannot be used. False if
 * it is another weir's.
 */
bool state_file_restore(struct running *running, struct error *error);
/* Once they run. Removes the file, or every start after a crash would bring the same flows back. */
void state_file_take_over(struct running *running);
/* Follows each change by an operator, so that a crash does not undo it. */
void state_file_checkpoint(struct running *running);
/* After the workers have stopped. */
bool state_file_save(const struct running *running, struct error *error);
