/* From the state file's options to the running configuration. */
#include <stdlib.h>

#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"

#include "control/state/carry_over.h"
#include "state_format.h"

/* The two configurations of the run that stopped. */
struct last_run {
    struct config *on_disk, *running;
};

static struct config *load_stored(struct codec text)
{
    struct diagnostics found = {0};
    struct config *config =
        config_load_text("the stored one", (const char *)text.at, text.end - text.at, &found);

    if (!config)
        log_error("dropping what commands had changed, as the configuration no longer loads: %s",
                  found.errors.items[0]);
    diagnostics_free(&found);
    return config;
}

/* What had run if the file says what it said then, and otherwise what a reload would give. */
static struct config *choose_config(const struct running *running, const struct last_run *last)
{
    struct error unused;

    if (config_equal(last->on_disk, running->on_disk) &&
        config_can_reload(running->config, last->running, &unused))
        return config_copy(last->running);

    struct config *draft = running_draft(running);

    log_info("%s has changed since the last run loaded it", running->path);
    carry_over(draft, last->running, last->on_disk);
    return draft;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* In full, because an operator needs each dropped change to make it again. */
static void log_changes(const struct last_run *last, const struct config *now)
{
    struct lines made = config_diff(last->on_disk, last->running);
    struct lines held = config_diff(last->on_disk, now);

    if (held.count)
        qsort(held.items, held.count, sizeof(char *), compare_lines);
    for (size_t i = 0; i < made.count; i++) {
        if (held.count &&
            bsearch(&made.items[i], held.items, held.count, sizeof(char *), compare_lines))
            log_info("resumed what a command had changed: %s", made.items[i]);
        else
            log_warning(DROPPED_CHANGE, made.items[i]);
    }
    lines_free(&made);
    lines_free(&held);
}

static void apply_verdict(struct config_backend *backend, uint8_t flags)
{
    backend->failed = flags & VERDICT_FAILED;
    backend->passed = flags & VERDICT_PASSED;
    backend->unreachable = flags & VERDICT_UNREACHABLE;
}

static void apply_findings(struct config *draft, const struct directory *directory,
                           struct codec *value)
{
    struct state_service found = {0};
    struct state_verdict verdict = {0};

    state_service_code(value, &found);

    uint32_t index = directory_service(directory, found.name);

    if (index == INDEX_NONE)
        return;

    struct config_service *service = &draft->services.items[index];

    service->under_attack = found.under_attack && service->options.synproxy == SYNPROXY_AUTO;
    while (service->health.type != HEALTH_NONE && value->at < value->end) {
        state_verdict_code(value, &verdict);

        uint32_t backend = directory_backend(directory, index, &verdict.endpoint);

        if (backend != INDEX_NONE)
            apply_verdict(&service->backends.items[backend], verdict.flags);
    }
}

/* False if there were none. */
static bool read_findings(struct config *draft, struct codec options)
{
    struct directory *directory = directory_create(draft);
    struct codec value;
    bool any = false;

    for (uint8_t kind = 0; state_next_option(&options, &kind, &value);) {
        if (kind == OPTION_SERVICE)
            apply_findings(draft, directory, &value);
        any |= kind == OPTION_SERVICE;
    }
    directory_free(directory);
    return any;
}

/* A SYN proxy that was on stays on until this run has seen calm for itself. */
static void restart_calm(struct running *running)
{
    for (size_t i = 0; i < running->config->services.count; i++)
        if (running->config->services.items[i].under_attack)
            running->registry->services[running->snapshot->services[i].id].watch.busy_at_ms =
                clock_ms();
}

static void resume_node_drain(struct running *running)
{
    running->node_drained = running->config->announce.enabled;
    if (running->node_drained)
        log_warning("this node is still drained, and announces nothing until `node enable`");
    else
        log_warning(DROPPED_CHANGE, "node: drained");
}

void state_resume(struct running *running, const struct state_content *content, bool fresh)
{
    struct last_run last = {0};
    struct error error;

    if (content->on_disk_config.at)
        last.on_disk = load_stored(content->on_disk_config);
    if (last.on_disk)
        last.running = load_stored(content->running_config);

    struct config *draft = last.running ? choose_config(running, &last) : running_draft(running);
    bool has_findings = fresh && read_findings(draft, content->options);

    if (!last.running && !has_findings)
        config_free(draft);
    else if (!running_commit(running, draft, FATE_FINISH, &error))
        log_error("cannot resume what was running: %s", error.text);
    restart_calm(running);
    if (last.running)
        log_changes(&last, running->config);
    if (content->node_drained)
        resume_node_drain(running);
    config_free(last.on_disk);
    config_free(last.running);
}
