/* How far a scenario has come: on a terminal's status line, or else now and then in the log. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void progress_begin(const char *name, size_t position, size_t count);
/* Cheap while the percentage stays the same. */
void progress_show(const char *stage, uint64_t done, uint64_t total);
void progress_end(void);
