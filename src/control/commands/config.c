/* Commands on the configuration as a whole, and on timeouts. */
#include <stdlib.h>
#include <sys/stat.h>

#include "weir/base/log.h"

#include "control/events/nat_log.h"
#include "control/persist/config_save.h"
#include "control/persist/state_file.h"
#include "handlers.h"

static const struct {
    const char *name;
    json_int_t services_ms, rules_ms;
} built_in[TIMEOUT_COUNT] = {
#define X(id, key, of_services, of_rules) {key, (of_services)*1000LL, (of_rules)*1000LL},
    TIMEOUTS(X)
#undef X
};

void handle_reload(struct running *running, struct call *call)
{
    struct change_report report = {.dry_run = call_is_dry(call)};

    answer_with_report(call, reload_config(running, &report), "changes", &report);
}

void handle_config_show(struct running *running, struct call *call)
{
    struct config *config = running_export(running);
    char *text = config_dump(config);

    call->result = json_pack("{so so so}", "text", json_text(text), "state_file",
                             json_text(state_file_path(running->state_file)), "nat_since_ms",
                             json_count(nat_log_rules_since_ms(running->nat_log)));
    config_free(config);
    free(text);
}

void handle_config_diff(struct running *running, struct call *call)
{
    struct change_report report = {0};
    struct config *file = reload_read_file(running, &report), *config = running_export(running);

    if (file)
        report.changes = config_diff(file, config);
    answer_with_report(call, file, "differences", &report);
    config_free(config);
    config_free(file);
}

/* NULL also for what is missing or not a regular file, which is for config_file_save() to judge. */
static struct config *read_regular_file(const struct running *running, bool *exists)
{
    struct stat status;
    struct change_report report = {0};

    *exists = stat(running->path, &status) == 0 && S_ISREG(status.st_mode);

    struct config *file = *exists ? reload_read_file(running, &report) : NULL;

    change_report_free(&report);
    return file;
}

static bool check_unedited(const struct running *running, const struct config *config,
                           struct call *call)
{
    bool exists;
    struct config *file = read_regular_file(running, &exists);

    if (exists && !(file && (config_equal(file, running->on_disk) || config_equal(file, config))))
        call_refuse(
            call, REFUSAL_FILE_CHANGED,
            "the file has changed since weir loaded it%s, and a save would overwrite that edit. "
            "`config diff` shows %s, and `config save --force` overwrites %s and keeps a backup",
            file ? "" : " and has errors now",
            file ? "how it differs from what runs, `reload` applies it" : "them", running->path);
    config_free(file);
    return !call->error;
}

static void foresee_save(const struct running *running, const struct config *config,
                         struct call *call)
{
    bool exists;
    struct config *file = read_regular_file(running, &exists);
    struct change_report report = {0};

    if (file)
        report.changes = config_diff(file, config);
    else
        *APPEND(report.changes) = xasprintf("%s: %s", running->path, exists ? "replaced" : "added");
    answer_with_report(call, true, "changes", &report);
    config_free(file);
}

static void save(struct running *running, const struct config *config, const char *text,
                 struct call *call)
{
    struct saved saved = {0};
    struct error error;

    if (config_file_save(running->path, text, &saved, &error)) {
        config_free(running->on_disk);
        running->on_disk = config_copy(config);
        /* The drains are the file's from now on. */
        config_free(running->config);
        running->config = config_copy(config);
        runtime_prune(running->runtime, config, running->snapshot);
        state_file_checkpoint(running);
        log_info("saved the running configuration to %s", saved.path);
        call->result =
            json_pack("{so so}", "path", json_text(saved.path), "backup", json_text(saved.backup));
    } else {
        call_refuse(call, REFUSAL_FAILED, "%s", error.text);
    }
    free(saved.path);
    free(saved.backup);
}

void handle_config_save(struct running *running, struct call *call)
{
    struct error error;
    struct config *config = running_export(running);
    char *text = config_dump_for_saving(config, &error);
    bool allowed = text ? call_flag(call, "force") || check_unedited(running, config, call)
                        : call_refuse(call, REFUSAL_INVALID, "%s", error.text);

    if (allowed && call_is_dry(call))
        foresee_save(running, config, call);
    else if (allowed)
        save(running, config, text, call);
    config_free(config);
    free(text);
}

static json_t *global_timeout_json(const struct config *config, enum timeout timeout)
{
    json_int_t ms = config->timeouts.ms[timeout];

    return OBJECT_OF({
        {"name", json_text(built_in[timeout].name)},
        {"services_ms", json_count(ms ? ms : built_in[timeout].services_ms)},
        {"rules_ms", json_count(ms ? ms : built_in[timeout].rules_ms)},
        {"from", json_text(ms ? "global" : "built-in")},
    });
}

static json_t *port_timeout_name(const struct port_timeout *timeout)
{
    char *key = config_port_timeout_key(timeout);
    json_t *name = json_text(key);

    free(key);
    return name;
}

static json_t *port_timeout_json(const struct port_timeout *timeout)
{
    return OBJECT_OF({
        {"name", port_timeout_name(timeout)},
        {"services_ms", json_count(timeout->ms)},
        {"rules_ms", json_count(timeout->ms)},
        {"from", json_text("global")},
    });
}

static void add_overrides(json_t *overrides, const char *service, const char *rule,
                          const struct timeouts *own)
{
    for (unsigned i = 0; i < TIMEOUT_COUNT; i++)
        if (own->ms[i])
            json_array_append_new(overrides, json_pack("{ss? ss? ss so}", "service", service,
                                                       "rule", rule, "name", built_in[i].name, "ms",
                                                       json_count(own->ms[i])));
    for (uint32_t i = 0; i < own->port_count; i++)
        json_array_append_new(overrides,
                              json_pack("{ss? ss? so so}", "service", service, "rule", rule, "name",
                                        port_timeout_name(&own->by_port[i]), "ms",
                                        json_count(own->by_port[i].ms)));
}

void handle_timeouts(struct running *running, struct call *call)
{
    const struct config *config = running->config;
    json_t *timeouts = json_array(), *overrides = json_array();

    for (unsigned i = 0; i < TIMEOUT_COUNT; i++)
        json_array_append_new(timeouts, global_timeout_json(config, i));
    for (uint32_t i = 0; i < config->timeouts.port_count; i++)
        json_array_append_new(timeouts, port_timeout_json(&config->timeouts.by_port[i]));
    for (size_t i = 0; i < config->services.count; i++)
        add_overrides(overrides, config->services.items[i].name, NULL,
                      &config->services.items[i].timeouts);
    for (size_t i = 0; i < config->nat_rules.count; i++)
        add_overrides(overrides, NULL, config->nat_rules.items[i].name,
                      &config->nat_rules.items[i].timeouts);
    call->result = json_pack("{so so}", "timeouts", timeouts, "overrides", overrides);
}

/* Of the call's service or rule, or else the global ones. NULL once the call has its error. */
static struct timeouts *find_timeouts(struct config *config, struct call *call)
{
    const char *service = call_text(call, "service"), *rule = call_text(call, "rule");
    size_t index;

    if (service && rule) {
        call_reject(call, "a timeout is for a `service` or a `rule`, not both");
        return NULL;
    }
    if (service)
        return call_find_service(config, call, service, &index)
                   ? &config->services.items[index].timeouts
                   : NULL;
    if (rule)
        return call_find_rule(config, call, rule, &index) ? &config->nat_rules.items[index].timeouts
                                                          : NULL;
    return &config->timeouts;
}

void handle_timeouts_set(struct running *running, struct call *call)
{
    struct config *draft = running_draft(running);
    struct timeouts *timeouts = find_timeouts(draft, call);
    struct error error;

    if (timeouts && !config_set_timeout(timeouts, call_text(call, "timeout"),
                                        call_text(call, "duration"), &error))
        call_reject(call, "%s", error.text);
    answer_with_commit(running, call, draft);
}
