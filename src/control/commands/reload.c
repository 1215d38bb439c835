/* Reloads the file, and compares and logs what an operator has changed. */
#include "reload.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/health_files.h"

#include "control/events/nat_log.h"
#include "control/persist/state_file.h"
#include "removals.h"

enum { LOGGED_LINES_MAX = 20 };

void change_report_free(struct change_report *report)
{
    lines_free(&report->changes);
    lines_free(&report->restart_needs);
    diagnostics_free(&report->diagnostics);
}

static void log_lines(enum log_level level, char *const *lines, size_t count)
{
    for (size_t i = 0; i < count && i < LOGGED_LINES_MAX; i++)
        log_line(level, "%s", lines[i]);
    if (count > LOGGED_LINES_MAX)
        log_line(level, "and %zu more", count - LOGGED_LINES_MAX);
}

static void compare(const struct running *running, const struct config *draft,
                    struct change_report *report)
{
    struct config *before = running_export(running), *after = running_export_next(running, draft);

    report->changes = config_diff(before, after);
    removals_explain(running, after, report);
    config_free(before);
    config_free(after);
}

static bool needs_restart(const struct running *running, const struct config *draft,
                          struct change_report *report)
{
    struct lines *needs = &report->restart_needs;

    *needs = config_restart_needs(running->config, draft);
    if (!dataplane_can_add_ports(running->dataplane, draft, &report->error))
        *APPEND(*needs) = xstrdup(report->error.text);
    if (!needs->count)
        return false;
    report->refusal = REFUSAL_NEEDS_RESTART;
    fail(&report->error, "%s", needs->items[0]);
    return true;
}

static bool may_run_programs(const struct running *running, const struct config *draft,
                             struct change_report *report)
{
    if (report->is_own_file ||
        config_runs_only_programs_of(draft, running->on_disk, &report->error))
        return true;
    report->refusal = REFUSAL_INVALID;
    return false;
}

bool change_config(struct running *running, struct config *draft, enum teardown removed,
                   struct change_report *report)
{
    compare(running, draft, report);
    config_warn_of_health_files(draft, &report->diagnostics.warnings);

    bool done = may_run_programs(running, draft, report) &&
                !needs_restart(running, draft, report) &&
                nat_log_accepts(running, draft, report->dry_run, &report->error);

    if (done && !report->dry_run) {
        done = report->drains ? running_commit_draining(running, draft, &report->error)
                              : running_commit(running, draft, removed, &report->error);
    } else {
        done = done && running_admits(running, draft, &report->error);
        config_free(draft);
    }
    if (!done && !report->restart_needs.count)
        lines_free(&report->changes);
    return done;
}

void change_report_keep(struct running *running, struct change_report *report)
{
    running_share_digest(running);

    const char *warning = state_file_checkpoint(running);

    if (warning)
        *APPEND(report->diagnostics.warnings) = xstrdup(warning);
}

void change_report_log(struct running *running, struct change_report *report)
{
    if (report->dry_run || !report->changes.count)
        return;
    log_lines(LOG_LEVEL_INFO, report->changes.items, report->changes.count);
    change_report_keep(running, report);
}

struct config *reload_read_file(const struct running *running, struct change_report *report)
{
    struct config *config = config_load_file(running->config, running->path, &report->diagnostics);

    if (!config) {
        report->refusal = REFUSAL_INVALID;
        fail(&report->error, "cannot load %s", running->path);
    }
    return config;
}

static bool read_and_apply(struct running *running, struct change_report *report)
{
    struct config *file = reload_read_file(running, report);
    const struct diagnostics *diagnostics = &report->diagnostics;

    log_lines(LOG_LEVEL_ERROR, diagnostics->errors.items, diagnostics->errors.count);

    bool done = file && change_config(running, config_copy(file), TEARDOWN_GRACEFUL, report);

    log_lines(LOG_LEVEL_INFO, diagnostics->warnings.items, diagnostics->warnings.count);
    if (!done) {
        log_error("reload refused, and nothing changed: %s", report->error.text);
        config_free(file);
        return false;
    }
    log_lines(LOG_LEVEL_INFO, report->changes.items, report->changes.count);
    config_free(running->on_disk);
    running->on_disk = file;
    change_report_keep(running, report);
    log_info("reloaded %s: %zu change%s", running->path, report->changes.count,
             report->changes.count == 1 ? "" : "s");
    return true;
}

bool reload_config(struct running *running, struct change_report *report)
{
    report->is_own_file = true;
    if (report->dry_run) {
        struct config *file = reload_read_file(running, report);

        return file && change_config(running, file, TEARDOWN_GRACEFUL, report);
    }
    /* The time lets systemd tell this reload from an earlier one. */
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_ns(CLOCK_MONOTONIC) / 1000);

    bool done = read_and_apply(running, report);

    sd_notifyf(0, "READY=1\nSTATUS=Running%s", done ? "" : "; the last reload was refused");
    return done;
}
