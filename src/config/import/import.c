/* Runs an import: parse, convert, drop what weir would refuse, report the rest, and write. */
#include "weir/config/import.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"
#include "weir/config/edit.h"

#include "import.h"

static char *write_result(const struct import *import, const struct lines *notes)
{
    char *body = config_dump(import->config);
    struct buffer buffer;

    buffer_open(&buffer);
    write_ports(import, buffer.out);
    fputs(body, buffer.out);
    if (notes->count)
        fputs("\n# What the import left out or changed:\n", buffer.out);
    for (size_t i = 0; i < notes->count; i++)
        fprintf(buffer.out, "# %s\n", notes->items[i]);
    free(body);
    return buffer_close(&buffer);
}

static void convert(struct import *import, char *text)
{
    if (import->from_ipvsadm)
        parse_ipvsadm(import, text);
    else
        parse_keepalived(import, text);
    convert_vrrp(import);
    for (size_t i = 0; i < import->root.children.count && !import->refusal.cause; i++) {
        struct statement *statement = import->root.children.items[i];

        if (is_one_of(statement_word(statement, 0), "virtual_server") && !statement->skipped)
            convert_virtual_server(import, statement);
        else if (is_one_of(statement_word(statement, 0), "global_defs"))
            convert_global_defs(import, statement);
    }
    drop_refused_services(import);
    split_overlapping_services(import);
    note_unused(import, &import->root);
}

static void import_free(struct import *import)
{
    for (size_t i = 0; i < import->notes.count; i++)
        free(import->notes.items[i].cause);
    for (size_t i = 0; i < import->sources.count; i++)
        free(import->sources.items[i].path);
    free(import->refusal.cause);
    free(import->notes.items);
    free(import->lookalikes.items);
    free(import->sources.items);
    free(import->ports.items);
    named_free(import);
    statement_free(&import->root);
    config_free(import->config);
}

char *config_import(const char *path, struct diagnostics *diagnostics)
{
    struct import import = {.config = xcalloc(1, sizeof(struct config))};
    struct report report = {0};
    uint32_t base;
    char *text = import_read(&import, path, &base, &report), *result = NULL;
    enum import_format format = import_format_of(text && !import.refusal.cause ? text : "");

    record_set_defaults(&config_type, import.config);
    import.from_ipvsadm = format == IMPORT_IPVSADM;
    if (format == IMPORT_IPVSADM_LISTING) {
        report_error(&report, (struct place){0},
                     "this is a listing from ipvsadm -L; give the output of ipvsadm-save -n");
    } else if (text) {
        if (!import.refusal.cause)
            convert(&import, text);
        import_deliver(&import, diagnostics);
        if (!import.refusal.cause &&
            (import.config->services.count || config_has_vrrp(import.config)))
            result = write_result(&import, &diagnostics->warnings);
        else if (!import.refusal.cause)
            report_error(&report, (struct place){0},
                         "no service could be imported from -A lines or virtual_server blocks");
    }
    report_deliver(&report, path, diagnostics);
    import_free(&import);
    free(text);
    /* Limits that span the whole file, such as that on pools' addresses, are seen by loading it. */
    return result ? config_keep_if_loadable(result, &diagnostics->errors) : NULL;
}
