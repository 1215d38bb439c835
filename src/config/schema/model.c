/* Copies, compares and writes a configuration and its parts, each by its type in the schema. */
#include <stdlib.h>

#include "weir/config/edit.h"
#include "weir/config/words.h"

#include "schema.h"

struct config *config_copy(const struct config *config)
{
    struct config *copy = xmemdup(config, 1, sizeof(*config));

    value_retain(&config_type, copy);
    return copy;
}

void config_free(struct config *config)
{
    if (config)
        value_release(&config_type, config);
    free(config);
}

struct config_health config_health_copy(const struct config_health *health)
{
    struct config_health copy = *health;

    value_retain(&health_type, &copy);
    return copy;
}

void config_health_free(struct config_health *health)
{
    value_release(&health_type, health);
}

bool config_health_equal(const struct config_health *a, const struct config_health *b)
{
    return value_equal(&health_type, (struct operand){.value = a}, (struct operand){.value = b});
}

bool config_has_checks(const struct config_service *service)
{
    for (size_t i = 0; i < service->backends.count; i++)
        if (config_check_of(service, &service->backends.items[i])->type != HEALTH_NONE)
            return true;
    return false;
}

char *config_dump(const struct config *config)
{
    struct writer writer = {.config = config};
    char *text = node_to_yaml(value_write(&writer, &config_type, config));

    document_free(&writer.document);
    return text;
}

struct lines config_diff(const struct config *before, const struct config *after)
{
    return value_diff(&config_type, "", (struct operand){before, before},
                      (struct operand){after, after});
}

struct lines config_diff_backend(const char *service, const struct config_backend *before,
                                 const struct config_backend *after)
{
    char *path = xasprintf("service %s: backend %s: ", service,
                           backend_text(&before->options.endpoint).text);
    struct lines changes = value_diff(&backend_type, path, (struct operand){.value = before},
                                      (struct operand){.value = after});

    free(path);
    return changes;
}

bool config_equal(const struct config *a, const struct config *b)
{
    struct lines changes = config_diff(a, b);
    bool equal = !changes.count;

    lines_free(&changes);
    return equal;
}

struct lines config_service_setting(const struct config *config, size_t service, const char *key)
{
    struct error unused;
    const struct field *field = field_find(&service_type, key, &unused);
    struct writer writer = {.config = config};
    const struct node *node =
        value_write(&writer, field->type, field_in(field, &config->services.items[service]));
    struct lines values = {0};

    if (node->kind == NODE_SCALAR)
        *APPEND(values) = xstrdup(node->text);
    for (uint32_t i = 0; node->kind == NODE_SEQUENCE && i < node->count; i++)
        *APPEND(values) = xstrdup(node->children[i]->text);
    document_free(&writer.document);
    return values;
}

uint16_t listens_only_port(const struct listens *listens)
{
    uint16_t port = listens->items->ports.first;

    for (size_t i = 0; i < listens->count; i++)
        if (listens->items[i].ports.first != port || listens->items[i].ports.last != port)
            return 0;
    return port;
}

const struct listen *listens_first_named(const struct listens *listens)
{
    for (size_t i = 0; i < listens->count; i++)
        if (listens->items[i].ports.first != 1 || listens->items[i].ports.last != UINT16_MAX)
            return &listens->items[i];
    return NULL;
}

bool config_parse_duration(const char *text, uint32_t *ms, struct error *error)
{
    return value_parse(NULL, DURATION(0, TIMEOUT_MAX_MS), text, ms, error);
}
