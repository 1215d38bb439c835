/* From the state file's options to the running configuration and run-time state. */
#include <stdlib.h>

#include "weir/base/log.h"
#include "weir/config/edit.h"

#include "state_format.h"
#include "state_records.h"

/* The two configurations of the run that stopped. */
struct last_run {
    struct config *on_disk, *running;
};

static struct config *load_stored(const struct running *running, struct codec text)
{
    struct diagnostics found = {0};
    struct config *config = config_load_next_text(
        running->config, "the stored one", (const char *)text.at, text.end - text.at, &found);

    if (!config)
        log_error("dropping what commands had changed, as the configuration no longer loads: %s",
                  found.errors.items[0]);
    diagnostics_free(&found);
    return config;
}

/* Brings back what had run, if the file says what it said then. Otherwise the file wins. */
static bool resume_config(struct running *running, const struct last_run *last)
{
    struct error error;

    if (!config_equal(last->on_disk, running->on_disk) ||
        !config_can_reload(running->config, last->running, &error)) {
        log_info("%s has changed since the last run loaded it", running->path);
        return false;
    }
    if (running_commit(running, config_copy(last->running), TEARDOWN_GRACEFUL, &error))
        return true;
    log_error("cannot resume what was running: %s", error.text);
    return false;
}

/* Takes the stored configuration's drains to be by command, or not. */
static void mark_drains(struct running *running, const struct config *stored, bool by_command)
{
    for (size_t i = 0; i < stored->services.count; i++) {
        const struct config_service *service = &stored->services.items[i];

        for (size_t j = 0; j < service->backends.count; j++) {
            const struct config_backend *backend = &service->backends.items[j];
            uint32_t id =
                snapshot_backend_id(running->snapshot, service->name, &backend->options.endpoint);

            if (backend->drain && id != ID_NONE)
                running->runtime->backends[id].drained = by_command ? backend->drain : DRAIN_NONE;
        }
    }
}

static void mark_listed_drains(struct running *running, struct codec options)
{
    struct state_drain drain = {0};
    struct codec value;

    for (uint8_t kind = 0; state_next_option(&options, &kind, &value);) {
        if (kind != OPTION_DRAIN || value.at == value.end)
            continue;
        state_drain_code(&value, &drain);

        uint32_t id = snapshot_backend_id(running->snapshot, drain.service, &drain.endpoint);

        if (id != ID_NONE)
            running->runtime->backends[id].drained =
                drain.keeps_clients ? DRAIN_KEEP_CLIENTS : DRAIN_ALL;
    }
}

/*
 * What had run was stored with the drains by command too. In a file that does not list them, they
 * are those that its configuration file did not have.
 */
static void resume_backends(struct running *running, const struct state_content *content,
                            const struct last_run *last)
{
    bool resumed = last->running && resume_config(running, last);

    state_resume_records(running, content->options);
    mark_listed_drains(running, content->options);
    if (last->running && !content->lists_drains) {
        mark_drains(running, last->running, true);
        mark_drains(running, last->on_disk, false);
    }
    for (uint32_t id = 0; resumed && id < running->snapshot->target_count; id++)
        if (running->runtime->backends[id].drained && running->snapshot->targets[id].backend &&
            config_backend_is_declared(running_backend(running, id)))
            running_backend(running, id)->drain = DRAIN_NONE;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* In full, because an operator needs each dropped change to make it again. */
static void log_changes(const struct last_run *last, const struct running *running)
{
    struct config *now = running_export(running);
    struct lines made = config_diff(last->on_disk, last->running);
    struct lines held = config_diff(last->on_disk, now);

    SORT(held, compare_lines);
    for (size_t i = 0; i < made.count; i++) {
        if (held.count &&
            bsearch(&made.items[i], held.items, held.count, sizeof(char *), compare_lines))
            log_info("resumed what a command had changed: %s", made.items[i]);
        else
            log_warning(DROPPED_CHANGE, made.items[i]);
    }
    lines_free(&made);
    lines_free(&held);
    config_free(now);
}

static void resume_service(struct running *running, struct codec *value)
{
    struct state_service found = {0};
    struct state_verdict verdict = {0};

    state_service_code(value, &found);

    const struct service *service = snapshot_service_named(running->snapshot, found.name);

    if (service)
        running->runtime->services[service->id].under_attack = found.under_attack;
    while (value->at < value->end) {
        state_verdict_code(value, &verdict);

        uint32_t id = snapshot_backend_id(running->snapshot, found.name, &verdict.endpoint);

        if (id != ID_NONE)
            running->runtime->backends[id].verdict = (struct health_verdict){
                verdict.flags & VERDICT_FAILED, verdict.flags & VERDICT_PASSED,
                verdict.flags & VERDICT_UNREACHABLE};
    }
}

static void resume_node_drain(struct running *running)
{
    running->runtime->node_drained =
        running->config->announce.enabled || config_has_vrrp(running->config);
    if (running->runtime->node_drained)
        log_warning("this node is still drained, until `node enable`");
    else
        log_warning(DROPPED_CHANGE, "node: drained");
}

void state_resume(struct running *running, const struct state_content *content, bool fresh)
{
    struct codec options = content->options, value;
    struct last_run last = {0};
    struct error error;

    if (content->on_disk_config.at)
        last.on_disk = load_stored(running, content->on_disk_config);
    if (last.on_disk)
        last.running = load_stored(running, content->running_config);
    resume_backends(running, content, &last);
    for (uint8_t kind = 0; fresh && state_next_option(&options, &kind, &value);)
        if (kind == OPTION_SERVICE)
            resume_service(running, &value);
    if (!running_commit(running, NULL, TEARDOWN_GRACEFUL, &error))
        log_error("cannot resume what was running: %s", error.text);
    if (last.running)
        log_changes(&last, running);
    if (content->node_drained)
        resume_node_drain(running);
    config_free(last.on_disk);
    config_free(last.running);
}
