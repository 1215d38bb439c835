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
}

bool call_find_service(const struct config *config, struct call *call, const char *name,
                       size_t *index)
{
    struct error error;
    const struct config_service *service = config_find_service(config, name, &error);

    *index = service ? service - config->services.items : 0;
    return service || call_refuse(call, "%s", error.text);
}

bool call_find_rule(const struct config *config, struct call *call, const char *name, size_t *index)
{
    struct error error;
    const struct config_nat_rule *rule = config_find_rule(config, name, &error);

    *index = rule ? rule - config->nat_rules.items : 0;
    return rule || call_refuse(call, "%s", error.text);
}

void answer_with_report(struct call *call, bool done, const char *key, struct change_report *report)
{
    const struct diagnostics *found = &report->diagnostics;

    if (done)
        call->result =
            json_pack("{so so}", key, json_texts(report->changes.items, report->changes.count),
                      "warnings", json_texts(found->warnings.items, found->warnings.count));
    else
        call_refuse(call, "%s", report->error.text);
    if (!done && found->errors.count)
        json_object_set_new(
            call->error, "data",
            json_pack("{so}", "errors", json_texts(found->errors.items, found->errors.count)));
    change_report_free(report);
}

void answer_with_commit(struct running *running, struct call *call, struct config *draft)
{
    if (call->error) {
        config_free(draft);
        return;
    }

    struct change_report report = {0};
    bool done = commit_and_compare(running, draft, TEARDOWN_NOW, &report);

    change_report_log(running, &report);
    answer_with_report(call, done, "changes", &report);
}
