#include "progress.h"

#include <stdio.h>
#include <unistd.h>

#include "weir/base/log.h"

#define CLEAR_LINE "\r\033[K"

enum { LOG_INTERVAL_S = 10 };

struct progress progress_begin(const char *name, size_t position, size_t count)
{
    struct progress progress = {.terminal = isatty(STDERR_FILENO), .logged_at = time(NULL)};

    snprintf(progress.label, sizeof(progress.label), "%s (%zu of %zu)", name, position + 1, count);
    if (!progress.terminal)
        log_info("measuring %s", progress.label);
    return progress;
}

void progress_show(struct progress *progress, const char *stage, uint64_t done, uint64_t total)
{
    unsigned percent = done < total ? 100 * done / total : 100;

    if (stage == progress->stage && percent == progress->percent)
        return;
    progress->stage = stage;
    progress->percent = percent;
    if (progress->terminal) {
        fprintf(stderr, CLEAR_LINE "%s: %s %u%%", progress->label, stage, percent);
    } else if (time(NULL) >= progress->logged_at + LOG_INTERVAL_S) {
        progress->logged_at = time(NULL);
        log_info("%s: %s %u%%", progress->label, stage, percent);
    }
}

void progress_end(const struct progress *progress)
{
    if (progress->terminal)
        fputs(CLEAR_LINE, stderr);
}
