/* The commands that say what is to be, and change only what differs: `apply` and `backend set`. */
#include <glib.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/base/log.h"

#include "control/rpc/uploads.h"
#include "former_backends.h"
#include "handlers.h"

/* Takes the draft. What it removes runs to its end. */
static bool declare(struct running *running, struct config *draft, struct change_report *report)
{
    if (config_equal(running->config, draft)) {
        config_free(draft);
        return true;
    }
    if (!change_config(running, draft, TEARDOWN_GRACEFUL, report))
        return false;
    change_report_log(running, report);
    /* A command's drain has become the configuration's, which shows as no change. */
    if (!report->changes.count && !report->dry_run)
        change_report_keep(running, report);
    return true;
}

static void set_backends(struct running *running, struct call *call)
{
    const char *service = call_text(call, "service");
    const json_t *addresses = json_object_get(call->params, "addresses");
    size_t count = json_array_size(addresses), index;

    if (!call_find_service(running->config, call, service, &index))
        return;

    struct change_report report = {.dry_run = call_is_dry(call), .drains = true};
    struct config *draft = running_draft(running);
    const char **entries = xcalloc(count, sizeof(*entries));

    for (size_t i = 0; i < count; i++)
        entries[i] = json_string_value(json_array_get(addresses, i));
    if (config_set_backends(draft, service, entries, count, &report.error)) {
        answer_with_report(call, declare(running, draft, &report), "changes", &report);
    } else {
        call_refuse(call, REFUSAL_INVALID, "%s", report.error.text);
        config_free(draft);
    }
    free(entries);
}

/* Makes the change, and if the call is to wait, keeps the answer aside and returns true. */
static bool start_set(struct running *running, struct call *call)
{
    struct drain_wait wait = {0};

    if (!drain_read_wait(call, &wait))
        return false;
    set_backends(running, call);
    if (!wait.waits || call_is_dry(call) || !call->result)
        return false;
    call->state = xmemdup(&wait, 1, sizeof(wait));
    call->partial = call->result;
    call->result = NULL;
    return true;
}

void handle_backend_set(struct running *running, struct call *call)
{
    if (call->state || start_set(running, call))
        former_backends_judge(call, call->state,
                              former_backends_of(running, call_text(call, "service")));
}

static bool file_holds(const char *path, const char *bytes, size_t size)
{
    struct stat status;
    char *content = NULL;
    gsize length;
    bool holds = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                 (size_t)status.st_size == size &&
                 g_file_get_contents(path, &content, &length, NULL) && length == size &&
                 memcmp(content, bytes, size) == 0;

    g_free(content);
    return holds;
}

/* Or weir would take its own file for one with edits that it has never loaded. */
static void note_as_loaded(struct running *running, struct change_report *report)
{
    if (config_equal(running->on_disk, running->config))
        return;
    config_free(running->on_disk);
    running->on_disk = running_draft(running);
    change_report_keep(running, report);
}

/* The state file has it with every alias written out. */
static void warn_if_too_large_to_keep(const struct config *config, struct change_report *report)
{
    char *text = config_dump(config);

    if (strlen(text) > FILE_SIZE_MAX)
        *APPEND(report->diagnostics.warnings) =
            xasprintf("warning: written out, this is larger than %d MiB, so a restart would undo "
                      "it; make it weir's own file, and reload",
                      FILE_SIZE_MAX >> 20);
    free(text);
}

static bool apply(struct running *running, const struct call *call, const char *bytes, size_t size,
                  struct change_report *report)
{
    const char *name = call_text(call, "name") ? call_text(call, "name") : "the text";
    struct config *draft =
        (call_flag(call, "shared") ? config_load_cluster_text : config_load_next_text)(
            running->config, name, bytes, size, &report->diagnostics);

    report->is_own_file = file_holds(running->path, bytes, size);
    if (!draft) {
        report->refusal = REFUSAL_INVALID;
        return fail(&report->error, "cannot load %s", name);
    }
    if (!report->is_own_file)
        warn_if_too_large_to_keep(draft, report);
    if (!declare(running, draft, report))
        return false;
    if (report->dry_run)
        return true;
    if (report->is_own_file)
        note_as_loaded(running, report);
    if (report->changes.count)
        log_info("applied %s: %zu change%s", name, report->changes.count,
                 report->changes.count == 1 ? "" : "s");
    return true;
}

void handle_apply(struct running *running, struct call *call)
{
    if (!uploads_take(running->uploads, call))
        return;

    struct change_report report = {.dry_run = call_is_dry(call), .drains = true};
    gsize size;
    char *bytes = (char *)g_base64_decode(call_text(call, "base64"), &size);

    answer_with_report(call, apply(running, call, bytes, size, &report), "changes", &report);
    g_free(bytes);
}
