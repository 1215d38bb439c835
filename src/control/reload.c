#include "reload.h"

#include <string.h>

#include "weir/base/log.h"

enum { LOGGED_LINES_MAX = 20 };

void report_free(struct report *report)
{
    config_changes_free(&report->changes);
    diagnostics_free(&report->diagnostics);
}

static void log_lines(enum log_level level, char *const *lines, size_t count)
{
    for (size_t i = 0; i < count && i < LOGGED_LINES_MAX; i++)
        log_line(level, "%s", lines[i]);
    if (count > LOGGED_LINES_MAX)
        log_line(level, "and %zu more", count - LOGGED_LINES_MAX);
}

bool commit_and_report(struct running *running, struct config *draft, enum fate removed,
                       struct report *report)
{
    report->changes = config_diff(running->config, draft);
    if (!running_commit(running, draft, removed, &report->error))
        return false;
    log_lines(LOG_LEVEL_INFO, report->changes.items, report->changes.count);
    return true;
}

/* These two search on from the last find, so lists in the same order take linear time. */
static struct config_service *same_service(const struct config *config,
                                           const struct config_service *service, size_t *at)
{
    size_t count = config->services.count;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count)
        if (strcmp(config->services.items[*at].name, service->name) == 0)
            return &config->services.items[*at];
    return NULL;
}

static struct config_backend *same_backend(const struct config_service *service,
                                           const struct config_backend *backend, size_t *at)
{
    const struct endpoint *wanted = &backend->options.endpoint;
    size_t count = service ? service->backends.count : 0;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count) {
        const struct endpoint *endpoint = &service->backends.items[*at].options.endpoint;

        if (endpoint->port == wanted->port && addr_equal(&endpoint->addr, &wanted->addr))
            return &service->backends.items[*at];
    }
    return NULL;
}

static void carry_over_service(struct config_service *next, const struct config_service *running,
                               const struct config_service *filed)
{
    size_t in_next = 0, in_filed = 0;

    next->under_attack = running->under_attack && next->options.synproxy == SYNPROXY_AUTO;
    for (size_t i = 0; i < running->backends.count; i++) {
        const struct config_backend *was = &running->backends.items[i];
        struct config_backend *now =
            was->drain || was->failed ? same_backend(next, was, &in_next) : NULL;

        if (!now)
            continue;

        const struct config_backend *written =
            was->drain ? same_backend(filed, was, &in_filed) : NULL;

        now->failed = was->failed && next->health.type != HEALTH_NONE;
        now->drain |= was->drain && !(written && written->drain);
    }
}

void carry_over(struct config *next, const struct config *running, const struct config *filed)
{
    size_t in_next = 0, in_filed = 0;

    for (size_t i = 0; i < running->services.count; i++) {
        const struct config_service *was = &running->services.items[i];
        struct config_service *now = same_service(next, was, &in_next);

        if (now)
            carry_over_service(now, was, same_service(filed, was, &in_filed));
    }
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

    carry_over(next, running->config, running->filed);
    return commit_and_report(running, next, FATE_FINISH, report);
}

bool reload(struct running *running, struct report *report)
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
    config_free(running->filed);
    running->filed = file;
    log_info("reloaded %s: %zu change%s", running->path, report->changes.count,
             report->changes.count == 1 ? "" : "s");
    return true;
}
