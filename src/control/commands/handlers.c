/* What several handlers share. */
#include "handlers.h"

void handle_here(struct running *running, struct call *call)
{
    static handler *const handlers[] = {
#define X(id, ...) handle_##id,
        COMMANDS(X)
#undef X
    };

    handlers[call->command->id](running, call);
    if (call->result && call_is_dry(call))
        json_object_set_new(call->result, "dry_run", json_true());
}

bool call_find_service(const struct config *config, struct call *call, const char *name,
                       size_t *index)
{
    struct error error;
    const struct config_service *service = config_find_service(config, name, &error);

    *index = service ? service - config->services.items : 0;
    return service || call_refuse(call, REFUSAL_NOT_FOUND, "%s", error.text);
}

bool call_find_rule(const struct config *config, struct call *call, const char *name, size_t *index)
{
    struct error error;
    const struct config_nat_rule *rule = config_find_rule(config, name, &error);

    *index = rule ? rule - config->nat_rules.items : 0;
    return rule || call_refuse(call, REFUSAL_NOT_FOUND, "%s", error.text);
}

static void set_lines(json_t *object, const char *key, const struct lines *lines)
{
    json_object_set_new(object, key, json_texts(lines->items, lines->count));
}

static void refuse_with_report(struct call *call, const struct change_report *report)
{
    call_refuse(call, report->refusal, "%s", report->error.text);

    json_t *data = json_object_get(call->error, "data");

    if (report->diagnostics.errors.count)
        set_lines(data, "errors", &report->diagnostics.errors);
    if (report->restart_needs.count) {
        set_lines(data, "restart", &report->restart_needs);
        if (report->dry_run)
            set_lines(data, "changes", &report->changes);
    }
}

void answer_with_report(struct call *call, bool done, const char *key, struct change_report *report)
{
    if (done) {
        call->result = json_object();
        set_lines(call->result, key, &report->changes);
        set_lines(call->result, "warnings", &report->diagnostics.warnings);
    } else {
        refuse_with_report(call, report);
    }
    change_report_free(report);
}

void answer_with_commit(struct running *running, struct call *call, struct config *draft)
{
    if (call->error) {
        config_free(draft);
        return;
    }

    struct change_report report = {.dry_run = call_is_dry(call)};
    bool done = change_config(running, draft, TEARDOWN_NOW, &report);

    if (done)
        change_report_log(running, &report);
    answer_with_report(call, done, "changes", &report);
}
