/* `control.state-file`: what a clean stop leaves for the next start. No worker may be running. */
#pragma once

#include "running.h"

bool state_file_save(const struct running *running, struct error *error);
/* Logs what it did. A file that cannot be used is set aside, and one that was used is removed. */
void state_file_restore(struct running *running);
