/*
 * Each line is a command's edit of a running configuration. One that is refused changes nothing,
 * and those that pass leave a configuration that compiles and could be saved.
 */
#include "weir/config/compile.h"

#include "mutate_text.h"
#include "promises.h"

enum { LINES_MAX = 32 };

static struct config *on_disk;

int LLVMFuzzerInitialize(int *argc __attribute__((unused)), char ***argv __attribute__((unused)))
{
    struct diagnostics diagnostics = {0};

    on_disk = config_load_file(NULL, "tests/fuzz/seeds/config/cluster-gateway.yaml", &diagnostics);
    REQUIRE(on_disk, "%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    return 0;
}

static const char *next_word(char **line)
{
    char *end = strchrnul(*line, ' '), *word = *line;

    *line = *end ? end + 1 : end;
    *end = '\0';
    return word;
}

static bool edit(struct config *config, char *line, struct error *error)
{
    const char *verb = next_word(&line), *name = next_word(&line);

    if (!strcmp(verb, "add-service"))
        return config_add_service(config, name, line, error);
    if (!strcmp(verb, "remove-service"))
        return config_remove_service(config, name, error);
    if (!strcmp(verb, "add-backend"))
        return config_add_backend(config, name, line, error);
    if (!strcmp(verb, "remove-backend"))
        return config_remove_backend(config, name, line, error);
    if (!strcmp(verb, "set-backends")) {
        const char *first = next_word(&line);

        return config_set_backends(config, name, (const char *[]){first, line}, *line ? 2 : 1,
                                   error);
    }

    const char *key = next_word(&line);

    if (!strcmp(verb, "service-timeout")) {
        struct config_service *service = config_find_service(config, name, error);

        return service && config_set_timeout(&service->timeouts, key, line, error);
    }
    if (!strcmp(verb, "rule-timeout")) {
        struct config_nat_rule *rule = config_find_rule(config, name, error);

        return rule && config_set_timeout(&rule->timeouts, key, line, error);
    }
    return config_set_timeout(&config->timeouts, key, line, error);
}

static void recompile(struct compiler *compiler, const struct config *config,
                      struct snapshot **snapshot)
{
    struct error error;
    struct snapshot *next = compile(compiler, config, *snapshot, TEARDOWN_GRACEFUL, &error);

    REQUIRE(next, "%s", error.text);
    snapshot_free(*snapshot);
    *snapshot = next;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct host_facts facts = host_facts_offline();
    struct compiler *compiler = compiler_create(&facts);
    struct config *config = config_copy(on_disk);
    struct snapshot *snapshot = NULL;
    char *text = xasprintf("%.*s", (int)size, (const char *)data), *rest = text;

    for (int i = 0; rest && i < LINES_MAX; i++) {
        struct config *before = config_copy(config);
        struct error error = {""};

        if (edit(config, strsep(&rest, "\n"), &error)) {
            recompile(compiler, config, &snapshot);
        } else {
            require_printable(error.text);
            require_equal(before, config);
        }
        config_free(before);
    }
    require_round_trip(config);
    free(text);
    config_free(config);
    snapshot_free(snapshot);
    compiler_free(compiler);
    return 0;
}
