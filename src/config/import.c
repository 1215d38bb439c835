/* Runs an import: parse, convert, drop what weir would refuse, report the rest, and write. */
#include "weir/config/import.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"

#include "import.h"

static const char ports_template[] =
    "# CHANGE ME: the imported file does not describe the network, so these ports and routes\n"
    "# are examples. Give each port its real device and addresses, then run `weir check`.\n"
    "ports:\n"
    "  wan:\n"
    "    device: af_packet:eth0\n"
    "    addresses: [192.0.2.1/24, \"2001:db8::1/64\"]\n"
    "routes:\n"
    "  - {to: 0.0.0.0/0, via: 192.0.2.254}\n"
    "  - {to: \"::/0\", via: \"2001:db8::fe\"}\n"
    "# End of the part to change.\n\n";

static const struct {
    const char *keywords, *why;
} reasons[] = {
    {"vrrp_instance vrrp_sync_group vrrp_script vrrp_track_file vrrp_track_process garp_group",
     "weir has no VRRP"},
    {"global_defs", "these are keepalived's own settings"},
    {"static_ipaddress static_routes", "write these under ports and routes"},
    {"MISC_CHECK notify_up notify_down quorum_up quorum_down", "weir runs no scripts"},
    {"DNS_CHECK", "write a query with health type: udp and send"},
    {"digest", "weir compares no digest; see health.expect"},
    {"delay_before_retry", "weir tries again at the check's interval"},
    {"inhibit_on_failure", "weir ends the flows of a backend that fails"},
    {"quorum hysteresis", "a service is up while any of its backends is"},
    {"lthreshold", "a backend takes connections whenever it is under max-connections"},
    {"virtual_server_group local_address_group deny_address_group allow_address_group",
     "no imported service uses it"},
    {"virtual_server real_server", "it is inside another block; is a } missing?"},
};

static const char *reason_for(const struct statement *statement)
{
    const char *keyword = word(statement, 0);

    if (statement->overridden)
        return "a later line replaces it";
    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
        if (is_one_of(keyword, reasons[i].keywords))
            return reasons[i].why;
    }
    if (*keyword && strchr("$@~", *keyword))
        return "parameters and conditions are not expanded";
    return "weir has no such setting here";
}

static void note_unused(struct import *import, const struct statement *parent)
{
    for (size_t i = 0; i < parent->children.count; i++) {
        struct statement *child = parent->children.items[i];

        if (child->used)
            note_unused(import, child);
        else
            import_skip(import, child, reason_for(child));
    }
}

/* Notes what `weir check` would say of the service. */
static bool passes(struct import *import, const struct config_service *service, uint32_t line)
{
    struct report report = {0};
    struct error error;

    check_service(&(struct check){.config = import->config, .report = &report, .pools_sound = true},
                  service);
    return report_to_error(&report, &error) ||
           note(import, line, "this is not carried over: %s", error.text);
}

static int compare_backends(const void *left, const void *right)
{
    const struct endpoint *a = &((const struct config_backend *)left)->options.endpoint;
    const struct endpoint *b = &((const struct config_backend *)right)->options.endpoint;
    int order = addr_compare(&a->addr, &b->addr);

    return order ? order : a->port - b->port;
}

static void keep(void *item)
{
}

static void drop_refused_backends(struct import *import, struct config_service *service)
{
    struct config_service alone = *service;
    void *seen = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[kept];

        *backend = service->backends.items[i];
        alone.backends.items = backend;
        alone.backends.count = 1;
        if (tfind(backend, &seen, compare_backends)) {
            note(import, backend->place.line,
                 "this server is not carried over: it repeats another");
        } else if (passes(import, &alone, backend->place.line)) {
            tsearch(backend, &seen, compare_backends);
            kept++;
        }
    }
    service->backends.count = kept;
    tdestroy(seen, keep);
}

static int compare_listeners(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    const struct listen *x = &a->options.listen, *y = &b->options.listen;
    int order = addr_compare(&x->addr, &y->addr);

    if (!order)
        order = (int)a->options.protocol - (int)b->options.protocol;
    if (!order && x->ports.last >= y->ports.first && y->ports.last >= x->ports.first)
        return 0;
    return order ? order : x->ports.first - y->ports.first;
}

/* IPVS lets a service for one port win over one for all ports, so that is the one to keep. */
static int compare_precedence(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    const struct port_range *x = &a->options.listen.ports, *y = &b->options.listen.ports;
    int order = (x->last - x->first) - (y->last - y->first);

    if (!order)
        order = place_compare(a->place, b->place);
    return order ? order : compare_listeners(a, b);
}

static void drop_refused_services(struct import *import)
{
    struct config *config = import->config;
    void *listeners = NULL;
    size_t kept = 0;

    if (config->services.count)
        qsort(config->services.items, config->services.count, sizeof(struct config_service),
              compare_precedence);
    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[kept];

        *service = config->services.items[i];
        drop_refused_backends(import, service);
        if (tfind(service, &listeners, compare_listeners)) {
            note(import, service->place.line,
                 "service %s is not carried over: another has some of its ports", service->name);
        } else if (passes(import, service, service->place.line)) {
            tsearch(service, &listeners, compare_listeners);
            kept++;
            continue;
        }
        free(service->name);
        value_release(&service_type, service);
    }
    config->services.count = kept;
    tdestroy(listeners, keep);
}

static void deliver_notes(struct import *import, struct lines *lines)
{
    const struct source *source = import->sources.items;
    struct finding *notes = import->notes.items;

    if (!notes)
        return;
    qsort(notes, import->notes.count, sizeof(*notes), finding_compare);
    for (size_t i = 0; i < import->notes.count; i++) {
        while (source + 1 < import->sources.items + import->sources.count &&
               source[1].base < notes[i].place.line)
            source++;
        if (i && finding_compare(&notes[i - 1], &notes[i]) == 0)
            continue;

        char *line = xasprintf("%s:%u: %s", source->path, notes[i].place.line - source->base,
                               notes[i].cause);

        make_printable(line);
        *APPEND(*lines) = line;
    }
}

static char *write_result(const struct import *import, const struct lines *notes)
{
    char *body = config_dump(import->config);
    struct buffer buffer;

    buffer_open(&buffer);
    fprintf(buffer.out, "%s%s", ports_template, body);
    if (notes->count)
        fputs("\n# What the import left out or changed:\n", buffer.out);
    for (size_t i = 0; i < notes->count; i++)
        fprintf(buffer.out, "# %s\n", notes->items[i]);
    free(body);
    return buffer_close(&buffer);
}

/* Limits that span the whole file, such as that on pools, are only seen by loading it. */
static void warn_unless_loadable(const char *result, struct lines *warnings)
{
    struct diagnostics found = {0};

    config_free(config_load_text("the new file", result, strlen(result), &found));
    for (size_t i = 0; i < found.errors.count; i++)
        *APPEND(*warnings) = xstrdup(found.errors.items[i]);
    diagnostics_free(&found);
}

static void convert(struct import *import, char *text)
{
    if (looks_like_ipvsadm(text))
        parse_ipvsadm(import, text);
    else
        parse_keepalived(import, text);
    for (size_t i = 0; i < import->root.children.count; i++) {
        if (is_one_of(word(import->root.children.items[i], 0), "virtual_server"))
            convert_virtual_server(import, import->root.children.items[i]);
    }
    drop_refused_services(import);
    note_unused(import, &import->root);
}

static void import_free(struct import *import)
{
    for (size_t i = 0; i < import->notes.count; i++)
        free(import->notes.items[i].cause);
    for (size_t i = 0; i < import->sources.count; i++)
        free(import->sources.items[i].path);
    free(import->notes.items);
    free(import->sources.items);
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

    record_set_defaults(&config_type, import.config);
    if (text && strstr(text, "Prot LocalAddress:Port")) {
        report_error(&report, (struct place){0},
                     "this is a listing from ipvsadm -L; give the output of ipvsadm-save -n");
    } else if (text) {
        convert(&import, text);
        deliver_notes(&import, &diagnostics->warnings);
        if (import.config->services.count)
            result = write_result(&import, &diagnostics->warnings);
        else
            report_error(&report, (struct place){0},
                         "no service could be imported from -A lines or virtual_server blocks");
    }
    if (result)
        warn_unless_loadable(result, &diagnostics->warnings);
    report_deliver(&report, path, diagnostics);
    import_free(&import);
    free(text);
    return result;
}
