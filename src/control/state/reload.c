#include "reload.h"

#include "weir/base/log.h"

#include "carry_over.h"
#include "control/persist/state_file.h"
#include "control/util/systemd.h"

enum { LOGGED_LINES_MAX = 20 };

void report_free(struct report *report)
{
    lines_free(&report->changes);
    diagnostics_free(&report->diagnostics);
}

static void log_lines(enum log_level level, char *const *lines, size_t count)
{
    for (size_t i = 0; i < count && i < LOGGED_LINES_MAX; i++)
        log_line(level, "%s", lines[i]);
    if (count > LOGGED_LINES_MAX)
        log_line(level, "and %zu more", count - LOGGED_LINES_MAX);
}

static bool commit_and_log(struct running *running, struct config *draft, enum fate removed,
                           struct report *report)
{
    report->changes = config_diff(running->config, draft);
    if (!running_commit(running, draft, removed, &report->error))
        return false;
    log_lines(LOG_LEVEL_INFO, report->changes.items, report->changes.count);
    return true;
}

bool commit_and_report(struct running *running, struct config *draft, enum fate removed,
                       struct report *report)
{
    if (!commit_and_log(running, draft, removed, report))
        return false;
    if (report->changes.count)
        state_file_checkpoint(running);
    return true;
}

struct config *read_file(const struct running *running, struct report *report)
{
    struct config *config = config_load_file(running->path, &report->diagnostics);

    if (!config)
        fail(&report->error, "cannot load %s", running->path);
    return config;
}

static bool apply_file(struct running *running, const struct config *file, struct report *report)
{
    if (!config_can_reload(running->config, file, &report->error))
        return false;

    struct config *next = config_copy(file);

    carry_over(next, running->config, running->on_disk);
    return commit_and_log(running, next, FATE_FINISH, report);
}

static bool read_and_apply(struct running *running, struct report *report)
{
    struct config *file = read_file(running, report);
    const struct diagnostics *diagnostics = &report->diagnostics;

    log_lines(LOG_LEVEL_ERROR, diagnostics->errors.items, diagnostics->errors.count);
    log_lines(LOG_LEVEL_INFO, diagnostics->warnings.items, diagnostics->warnings.count);
    if (!file || !apply_file(running, file, report)) {
        log_error("reload refused, and nothing changed: %s", report->error.text);
        config_free(file);
        return false;
    }
    config_free(running->on_disk);
    running->on_disk = file;
    state_file_checkpoint(running);
    log_info("reloaded %s: %zu change%s", running->path, report->changes.count,
             report->changes.count == 1 ? "" : "s");
    return true;
}

bool reload(struct running *running, struct report *report)
{
    notify_reloading();

    bool done = read_and_apply(running, report);

    notify_ready(done ? "Running" : "Running; the last reload was refused");
    return done;
}
