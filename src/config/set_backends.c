/* Replaces all of a service's backends at once. */
#include <string.h>

#include "weir/config/edit.h"

#include "config/compile/key_map.h"
#include "edit_private.h"

struct replacement {
    const struct config *config;
    const struct config_service *old;
    struct key_map old_indexes;
    struct config_service *new;
};

static struct key key_of(const struct config_backend *backend)
{
    return (struct key){.addr = backend->options.endpoint.addr,
                        .number = backend->options.endpoint.port};
}

static bool add_address(struct replacement *replacement, const char *text, struct error *error)
{
    struct config_backend *backend = APPEND(replacement->new->backends);

    if (!value_parse(NULL, &backend_address_type, text, &backend->options.endpoint, error))
        return false;

    uint32_t index = key_map_find(&replacement->old_indexes, key_of(backend));

    if (index != INDEX_NONE) {
        *backend = replacement->old->backends.items[index];
        value_retain(&backend_type, backend);
    }
    for (const struct field *field = backend_type.fields + 1; index == INDEX_NONE && field->key;
         field++)
        field_set_default(field, backend);
    return true;
}

static bool names_dns(const char *text)
{
    struct report report = {0};
    struct document document = {0};
    bool names =
        document_parse(&document, text, strlen(text), &report) && is_dns_backend(document.root);

    report_to_error(&report, &(struct error){0});
    document_free(&document);
    return names;
}

static bool add_entry(struct replacement *replacement, const char *text, struct error *error)
{
    struct config_service *service = replacement->new;

    if (text[strspn(text, " ")] != '{')
        return add_address(replacement, text, error);

    bool is_dns = names_dns(text);
    struct config_backend *backend =
        is_dns ? &APPEND(service->dns_backends)->settings : APPEND(service->backends);
    bool read = edit_read_text(replacement->config, is_dns ? &dns_backend_type : &backend_type,
                               text, backend, error);

    backend->place = (struct place){0};
    return read;
}

static void release_backends(struct config_service *service)
{
    const struct field *addresses = field_find(&service_type, "backends", &(struct error){0});

    value_release(addresses[0].type, &service->backends);
    value_release(addresses[1].type, &service->dns_backends);
}

bool config_set_backends(struct config *config, const char *name, const char *const *entries,
                         size_t count, struct error *error)
{
    struct config_service *service = config_find_service(config, name, error);

    if (!service)
        return false;

    struct config_service old = *service;
    struct replacement replacement = {config, &old, key_map_create(old.backends.count), service};
    bool sound = true;

    for (size_t i = 0; i < old.backends.count; i++)
        key_map_add(&replacement.old_indexes, key_of(&old.backends.items[i]), i);
    memset(&service->backends, 0, sizeof(service->backends));
    memset(&service->dns_backends, 0, sizeof(service->dns_backends));
    for (size_t i = 0; sound && i < count; i++)
        sound = add_entry(&replacement, entries[i], error);
    sound = sound && edit_passes_checks(config, service, error);
    key_map_free(&replacement.old_indexes);
    release_backends(sound ? &old : service);
    if (!sound)
        *service = old;
    return sound;
}
