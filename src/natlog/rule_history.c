/* Finds the history of the rules, and the periods in it that overlap a time. */
#include "weir/natlog/rule_history.h"

#include <string.h>
#include <sys/stat.h>

#include "line.h"

static void add_path(GPtrArray *paths, const char *beside, const char *id)
{
    char *directory = g_path_get_dirname(beside);

    g_ptr_array_add(paths, g_strdup_printf("%s/weir-%.8s.rules", directory, id));
    g_free(directory);
}

/* By the configuration alone: a lookup has neither weir's environment nor its namespace. */
char **rule_history_paths(const struct config *config)
{
    const char *state_file = config->control.state_file;
    char *socket = g_canonicalize_filename(config->control.socket, NULL);
    char *id = g_compute_checksum_for_string(G_CHECKSUM_SHA256, socket, -1);
    GPtrArray *paths = g_ptr_array_new();

    if (state_file && strcmp(state_file, STATE_FILE_OFF) != 0)
        add_path(paths, state_file, id);
    if (g_str_has_prefix(socket, "/run/") || g_str_has_prefix(socket, "/var/run/"))
        add_path(paths, "/var/lib/weir/.", id);
    add_path(paths, socket, id);
    g_ptr_array_add(paths, NULL);
    g_free(id);
    g_free(socket);
    return (char **)g_ptr_array_free(paths, false);
}

/* Takes the line that began the period, which may be NULL. A new file repeats an open one. */
static void end_period(struct rules_then *then, json_t *line, uint64_t until_ms)
{
    json_t *rules = json_object_get(line, "rules");
    struct period period = {.to = until_ms};

    if (!rules || !member_number(line, "since", INT64_MAX, &period.from) ||
        MAX(period.from, then->asked.from) >= MIN(period.to, then->asked.to)) {
        json_decref(line);
        return;
    }
    if (then->rules && period.from == then->period.from && json_equal(rules, then->rules)) {
        then->period.to = MAX(then->period.to, period.to);
    } else if (then->rules) {
        then->several = true;
    } else {
        then->rules = json_incref(rules);
        then->period = period;
    }
    json_decref(line);
}

void rule_history_feed(struct rules_then *then, const char *text, size_t size, uint64_t modified_ms)
{
    json_t *open = NULL;

    for (size_t at = 0, length; at < size; at += length + 1) {
        const char *end = memchr(text + at, '\n', size - at);
        uint64_t until_ms;

        length = end ? (size_t)(end - text) - at : size - at;
        if (!length)
            continue;

        json_t *line = json_loadb(text + at, length, 0, NULL);

        /* A damaged line may have ended it at any time. */
        end_period(then, open, member_number(line, "until", INT64_MAX, &until_ms) ? until_ms : 0);
        open = line;
    }
    end_period(then, open, modified_ms);
}

/* The time is taken first, so that it vouches for no line that comes meanwhile. */
static void read_file(struct rules_then *then, const char *path, const char *suffix)
{
    char *name = g_strconcat(path, suffix, NULL), *text = NULL;
    struct stat status;
    gsize size;

    if (stat(name, &status) == 0 && S_ISREG(status.st_mode) &&
        g_file_get_contents(name, &text, &size, NULL))
        rule_history_feed(then, text, size, modified_ms_of(&status));
    g_free(text);
    g_free(name);
}

void rule_history_read(struct rules_then *then, const struct config *config)
{
    char **paths = rule_history_paths(config);

    for (char **path = paths; *path; path++) {
        read_file(then, *path, RULE_HISTORY_OLDER);
        read_file(then, *path, "");
    }
    g_strfreev(paths);
}
