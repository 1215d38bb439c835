/* Asks the running weir for its rules, and its history for earlier ones. */
#include "lookup_rules.h"

#include <errno.h>
#include <string.h>

#include "weir/config/load.h"
#include "weir/control/connection.h"

/* Returns the response to `config.show`, or NULL. */
static json_t *ask_weir(struct lookup_rules *rules)
{
    struct error error;
    FILE *connection = connection_open(rules->file->control.socket, false, &error);

    rules->weir_runs = connection || (errno != ENOENT && errno != ECONNREFUSED);

    json_t *params = json_object();
    json_t *response = connection && connection_send(connection, "config.show", params, &error)
                           ? connection_parse(connection_read(connection, &error), &error)
                           : NULL;

    if (rules->weir_runs && !response)
        fail(&rules->doubt, "weir may run with other rules than the file's: %s", error.text);
    if (connection)
        fclose(connection);
    json_decref(params);
    return response;
}

static void load_running(struct lookup_rules *rules, const char *text)
{
    struct diagnostics unused = {0};

    rules->running = text ? config_load_text("weir", text, strlen(text), &unused) : NULL;
    if (!rules->running)
        fail(&rules->doubt, "weir runs with a configuration that this program cannot read");
    diagnostics_free(&unused);
}

/* The file says nothing of the past: it may not have been loaded, or commands may have changed it.
 */
static void recall(struct lookup_rules *rules, const struct period *when)
{
    struct rules_then then = {.asked = *when};

    rule_history_read(&then, rules->file);
    if (rules_then_are_sure(&then))
        rules->doubt.text[0] = '\0';
    else if (then.rules)
        fail(&rules->doubt, "weir's history has these rules only from %s until %s%s",
             when_text(then.period.from).text, when_text(then.period.to - 1).text,
             then.several ? ", and more within that time" : "");
    else
        fail(&rules->doubt, "weir's history of its rules is missing, or has none for that time");
    if (then.rules) {
        rules->fixed = then.rules;
        rules->source = "weir's history";
    }
}

static void choose(struct lookup_rules *rules, const char *path, const json_t *shown,
                   const struct period *when)
{
    uint64_t since_ms = json_integer_value(json_object_get(shown, "nat_since_ms"));

    if (rules->running && (!when || (since_ms && since_ms <= when->from))) {
        rules->fixed = fixed_rules_describe(rules->running);
        rules->source = "the running weir";
    } else if (when) {
        recall(rules, when);
    }
    if (!rules->fixed) {
        rules->fixed = fixed_rules_describe(rules->file);
        rules->source = path;
    }
}

bool lookup_rules_load(struct lookup_rules *rules, const char *path, const struct period *when)
{
    struct diagnostics found = {0};

    *rules = (struct lookup_rules){.file = config_load_file(NULL, path, &found)};
    /* Its warnings have no bearing on the answer. */
    diagnostics_print(&(struct diagnostics){.errors = found.errors});
    diagnostics_free(&found);
    if (!rules->file)
        return false;

    json_t *response = ask_weir(rules);
    const json_t *shown = json_object_get(response, "result");

    if (response)
        load_running(rules, json_string_value(json_object_get(shown, "text")));
    choose(rules, path, shown, when);
    json_decref(response);
    return true;
}

void lookup_rules_free(struct lookup_rules *rules)
{
    json_decref(rules->fixed);
    config_free(rules->file);
    config_free(rules->running);
}
