/* From the state file's options to the running configuration and run-time state. */
#include <stdlib.h>

#include "weir/base/log.h"
#include "weir/config/directory.h"
#include "weir/config/edit.h"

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

/* Brings back what had run, if the file says what it said then. Otherwise the file wins. */
static bool resume_config(struct running *running, const struct last_run *last)
{
    struct error error;

    if (!config_equal(last->on_disk, running->on_disk) ||
        !config_can_reload(running->config, last->running, &error)) {
        log_info("%s has changed since the last run loaded it", running->path);
        return false;
    }
    if (running_commit(running, config_copy(last->running), FATE_FINISH, &error))
        return true;
    log_error("cannot resume what was running: %s", error.text);
    return false;
}

/* The stored configuration has drains by command too: those that its file did not have. */
static void resume_drains(struct running *running, const struct directory *today,
                          const struct last_run *last, bool resumed)
{
    struct directory *in_file = directory_create(last->on_disk);

    for (size_t i = 0; i < last->running->services.count; i++) {
        const struct config_service *stored = &last->running->services.items[i];
        uint32_t then = directory_service(in_file, stored->name),
                 now = directory_service(today, stored->name);

        for (size_t j = 0; j < stored->backends.count; j++) {
            const struct endpoint *endpoint = &stored->backends.items[j].options.endpoint;
            uint32_t was = directory_backend(in_file, then, endpoint),
                     is = directory_backend(today, now, endpoint);

            if (!stored->backends.items[j].drain || is == INDEX_NONE ||
                (was != INDEX_NONE &&
                 last->on_disk->services.items[then].backends.items[was].drain))
                continue;
            running->config->services.items[now].backends.items[is].drain &= !resumed;
            running->runtime->backends[running->snapshot->services[now].backends[is].id].drained =
                true;
        }
    }
    directory_free(in_file);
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
    config_free(now);
}

static void resume_service(struct running *running, const struct directory *today,
                           struct codec *value)
{
    struct state_service found = {0};
    struct state_verdict verdict = {0};

    state_service_code(value, &found);

    uint32_t index = directory_service(today, found.name);

    if (index == INDEX_NONE)
        return;

    const struct service *service = &running->snapshot->services[index];

    running->runtime->services[service->id].under_attack = found.under_attack;
    while (value->at < value->end) {
        state_verdict_code(value, &verdict);

        uint32_t backend = directory_backend(today, index, &verdict.endpoint);

        if (backend != INDEX_NONE)
            running->runtime->backends[service->backends[backend].id].verdict =
                (struct verdict){verdict.flags & VERDICT_FAILED, verdict.flags & VERDICT_PASSED,
                                 verdict.flags & VERDICT_UNREACHABLE};
    }
}

static void resume_node_drain(struct running *running)
{
    running->runtime->node_drained = running->config->announce.enabled;
    if (running->runtime->node_drained)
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

    bool resumed = last.running && resume_config(running, &last);
    struct directory *today = directory_create(running->config);
    struct codec options = content->options, value;

    if (last.running)
        resume_drains(running, today, &last, resumed);
    for (uint8_t kind = 0; fresh && state_next_option(&options, &kind, &value);)
        if (kind == OPTION_SERVICE)
            resume_service(running, today, &value);
    directory_free(today);
    if (!running_commit(running, NULL, FATE_FINISH, &error))
        log_error("cannot resume what was running: %s", error.text);
    if (last.running)
        log_changes(&last, running);
    if (content->node_drained)
        resume_node_drain(running);
    config_free(last.on_disk);
    config_free(last.running);
}
