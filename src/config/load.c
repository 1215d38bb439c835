/* Loads a configuration: parses it, reads it by the schema, and runs the checks. */
#include "weir/config/load.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/config/edit.h"

#include "config/check/check.h"
#include "config/yaml/file.h"
#include "shared_keys.h"

static bool section_is_sound(const struct reader *reader, const char *key)
{
    struct error unused;

    return !(reader->unsound >> (field_find(&config_type, key, &unused) - config_type.fields) & 1);
}

static void check_cpus(struct check *check)
{
    const struct config *config = check->config;

    for (size_t i = 0; i < config->workers.count; i++) {
        if (config->workers.items[i] == config->control.cpu) {
            warn(check, config->control.has_cpu ? AT_TOP("control.cpu", 0) : AT_TOP("workers", i),
                 "control shares CPU %u with a worker, which will pause while control is busy",
                 config->control.cpu);
            return;
        }
    }
}

static void check_config(struct config *config, const struct reader *reader)
{
    struct check check = {
        .config = config,
        .report = reader->report,
        .origins = reader->origins,
        .ports_sound = section_is_sound(reader, "ports"),
        .routes_sound = section_is_sound(reader, "routes"),
        .pools_sound = section_is_sound(reader, "pools"),
        .next_hops = check_map_routes(config),
    };

    if (section_is_sound(reader, "workers") && section_is_sound(reader, "control"))
        check_cpus(&check);
    if (check.ports_sound) {
        check_ports(&check);
        check_routes(&check);
    }
    check_pools(&check);
    for (size_t i = 0; i < config->services.count; i++)
        check_service(&check, &config->services.items[i]);
    check_across_services(&check);
    check_nat_rules(&check);
    check_pool_sharing(&check);
    check_port_blocks(&check);
    check_pool_neighbors(&check);
    if (section_is_sound(reader, "cluster")) {
        check_nodes(&check);
        /* A pair whose `vrrp` is broken would be taken for a routed cluster. */
        if (section_is_sound(reader, "vrrp"))
            check_placement(&check);
    }
    if (check.ports_sound && section_is_sound(reader, "vrrp"))
        check_vrrp(&check);
    check_static_rules(&check);
    check_firewall(&check);
    check_protect(&check);
    if (!check.report->findings[SEVERITY_ERROR].count)
        check_silent_drops(&check);
    prefix_table_release(check.next_hops);
}

/* Top-level keys that start with `x-` are there only to hold anchors. */
static void drop_anchor_keys(struct node *root)
{
    size_t kept = 0;

    if (root->kind != NODE_MAPPING)
        return;
    for (size_t i = 0; i < root->count; i += 2) {
        if (strncmp(root->children[i]->text, "x-", 2) != 0) {
            root->children[kept++] = root->children[i];
            root->children[kept++] = root->children[i + 1];
        }
    }
    root->count = kept;
}

static struct config *load(const char *text, size_t size, const struct config *running,
                           bool may_be_a_peers, struct report *report)
{
    struct config *config = xcalloc(1, sizeof(*config));
    struct reader reader = {
        .config = config, .running = running, .report = report, .top = &config_type};
    struct document document = {0};

    if (document_parse(&document, text, size, report)) {
        drop_anchor_keys(document.root);
        if (may_be_a_peers && document_keep_own_keys(&document, running))
            report_add(
                report, SEVERITY_WARNING, (struct place){0},
                xstrdup("\"cluster.node\" is not this node, which takes only the shared keys"));
        reader.origins.root = document.root;
        value_read(&reader, &config_type, config_type.noun, document.root, config);
        origins_sort(&reader.origins);
        if (!report_is_full(report, SEVERITY_ERROR))
            check_config(config, &reader);
    }
    free(reader.origins.records.items);
    document_free(&document);
    if (!report->findings[SEVERITY_ERROR].count)
        return config;
    config_free(config);
    return NULL;
}

struct config *config_load_text(const char *name, const char *text, size_t size,
                                struct diagnostics *diagnostics)
{
    return config_load_next_text(NULL, name, text, size, diagnostics);
}

struct config *config_load_next_text(const struct config *running, const char *name,
                                     const char *text, size_t size, struct diagnostics *diagnostics)
{
    struct report report = {0};
    struct config *config = load(text, size, running, false, &report);

    report_deliver(&report, name, diagnostics);
    return config;
}

struct config *config_load_cluster_text(const struct config *running, const char *name,
                                        const char *text, size_t size,
                                        struct diagnostics *diagnostics)
{
    struct report report = {0};
    struct config *config = load(text, size, running, true, &report);

    report_deliver(&report, name, diagnostics);
    return config;
}

struct config *config_load_file(const struct config *running, const char *path,
                                struct diagnostics *diagnostics)
{
    struct report report = {0};
    size_t size;
    char *text = file_read(path, &size, &report);
    struct config *config = text ? load(text, size, running, false, &report) : NULL;

    free(text);
    report_deliver(&report, path, diagnostics);
    return config;
}

char *config_keep_if_loadable(char *text, struct lines *errors)
{
    struct diagnostics found = {.errors = *errors};
    struct config *loaded = config_load_text("the new file", text, strlen(text), &found);

    *errors = found.errors;
    lines_free(&found.warnings);
    if (!loaded) {
        free(text);
        return NULL;
    }
    config_free(loaded);
    return text;
}

char *config_dump_for_saving(const struct config *config, struct error *error)
{
    struct lines errors = {0};
    char *text = config_keep_if_loadable(config_dump(config), &errors);

    if (!text)
        fail(error, "weir could not read it again: %s", errors.items[0]);
    lines_free(&errors);
    return text;
}

void diagnostics_print(const struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < diagnostics->errors.count; i++)
        fprintf(stderr, "%s\n", diagnostics->errors.items[i]);
    for (size_t i = 0; i < diagnostics->warnings.count; i++)
        fprintf(stderr, "%s\n", diagnostics->warnings.items[i]);
}

struct config *config_load_or_report(const char *path)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_file(NULL, path, &diagnostics);

    diagnostics_print(&diagnostics);
    diagnostics_free(&diagnostics);
    return config;
}
