/* How far a scenario has come: on a terminal's status line, or else now and then in the log. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

struct progress {
    char label[64];
    bool terminal;
    const char *stage;
    unsigned percent;
    time_t logged_at;
};

struct progress progress_begin(const char *name, size_t position, size_t count);
/* Cheap while the percentage stays the same. */
void progress_show(struct progress *progress, const char *stage, uint64_t done, uint64_t total);
void progress_end(const struct progress *progress);
