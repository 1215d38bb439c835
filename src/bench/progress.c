/* Shows how far a scenario has come. */
#include "progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "weir/base/log.h"

#define CLEAR_LINE "\r\033[K"

enum { LOG_INTERVAL_S = 10 };

static struct progress {
    char label[64];
    bool terminal;
    const char *stage;
    unsigned percent;
    time_t logged_at;
} progress;

void progress_begin(const char *name, size_t position, size_t count)
{
    progress = (struct progress){.terminal = isatty(STDERR_FILENO), .logged_at = time(NULL)};
    snprintf(progress.label, sizeof(progress.label), "%s (%zu of %zu)", name, position + 1, count);
    if (!progress.terminal)
        log_info("measuring %s", progress.label);
}

void progress_show(const char *stage, uint64_t done, uint64_t total)
{
    unsigned percent = done < total ? 100 * done / total : 100;

    if (stage == progress.stage && percent == progress.percent)
        return;
    progress.stage = stage;
    progress.percent = percent;
    if (progress.terminal) {
        fprintf(stderr, CLEAR_LINE "%s: %s %u%%", progress.label, stage, percent);
    } else if (time(NULL) >= progress.logged_at + LOG_INTERVAL_S) {
        progress.logged_at = time(NULL);
        log_info("%s: %s %u%%", progress.label, stage, percent);
    }
}

void progress_end(void)
{
    if (progress.terminal)
        fputs(CLEAR_LINE, stderr);
}
