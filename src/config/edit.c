/* Changes that commands make. Each is tried in place, checked, and undone if a check fails. */
#include "weir/config/edit.h"

#include <stdlib.h>
#include <string.h>

#include "config/check/check.h"
#include "edit_private.h"

#define REMOVE(list, item) \
    memmove(item, (item) + 1, ((list).items + --(list).count - (item)) * sizeof(*(item)))

struct config_service *config_find_service(const struct config *config, const char *name,
                                           struct error *error)
{
    struct guess guess = {.typed = name};

    for (size_t i = 0; i < config->services.count; i++) {
        if (!strcmp(config->services.items[i].name, name))
            return &config->services.items[i];
    }
    for (size_t i = 0; i < config->services.count; i++)
        guess_consider(&guess, config->services.items[i].name);
    fail(error, "no service is named %s%s", quote(name).text, guess_text(&guess).text);
    return NULL;
}

struct config_nat_rule *config_find_rule(const struct config *config, const char *name,
                                         struct error *error)
{
    struct guess guess = {.typed = name};

    for (size_t i = 0; i < config->nat_rules.count; i++) {
        if (!strcmp(config->nat_rules.items[i].name, name))
            return &config->nat_rules.items[i];
        guess_consider(&guess, config->nat_rules.items[i].name);
    }
    fail(error, "no snat or nat64 rule is named %s%s", quote(name).text, guess_text(&guess).text);
    return NULL;
}

struct config_backend *config_find_backend(const struct config_service *service,
                                           const char *address, struct error *error)
{
    struct config_backend *found = NULL;
    struct endpoint wanted;
    size_t matches = 0;

    if (!value_parse(NULL, &endpoint_type, address, &wanted, error))
        return NULL;
    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[i];

        if (!addr_equal(&backend->options.endpoint.addr, &wanted.addr))
            continue;
        if (backend->options.endpoint.port == wanted.port)
            return backend;
        found = backend;
        matches += !wanted.port;
    }
    if (matches == 1)
        return found;
    fail(error,
         matches ? "service %s has several backends at %s; give the port"
                 : "service %s has no backend %s",
         quote(service->name).text, backend_text(&wanted).text);
    return NULL;
}

bool edit_read_text(const struct config *config, const struct type *type, const char *text,
                    void *value, struct error *error)
{
    struct report report = {0};
    struct reader reader = {.config = config, .report = &report};
    struct document document = {0};

    if (document_parse(&document, text, strlen(text), &report))
        value_read(&reader, type, type->noun, document.root, value);
    free(reader.origins.records.items);
    document_free(&document);
    return report_to_error(&report, error);
}

bool edit_passes_checks(struct config *config, const struct config_service *service,
                        struct error *error)
{
    struct report report = {0};
    /* Routes are left out, since they give only warnings. */
    struct check check = {.config = config, .report = &report, .pools_sound = true};

    if (service)
        check_service(&check, service);
    check_across_services(&check);
    check_pool_sharing(&check);
    check_deterministic_ports(&check);
    check_placement(&check);
    return report_to_error(&report, error);
}

static void forget_places(struct config_service *service)
{
    service->place = (struct place){0};
    for (size_t i = 0; i < service->backends.count; i++)
        service->backends.items[i].place = (struct place){0};
    for (size_t i = 0; i < service->dns_backends.count; i++)
        service->dns_backends.items[i].settings.place = (struct place){0};
}

bool config_add_service(struct config *config, const char *name, const char *text,
                        struct error *error)
{
    if (config_find_service(config, name, error))
        return fail(error, "service %s exists already", quote(name).text);
    if (config->services.count >= SERVICES_MAX)
        return fail(error, "more than the limit of %d services", SERVICES_MAX);

    struct config_service *service = APPEND(config->services);

    if (value_parse(config, &name_type, name, &service->name, error) &&
        edit_read_text(config, &service_type, text, service, error)) {
        forget_places(service);
        if (edit_passes_checks(config, service, error))
            return true;
    }
    free(service->name);
    value_release(&service_type, service);
    config->services.count--;
    place_pools(config);
    return false;
}

bool config_remove_service(struct config *config, const char *name, struct error *error)
{
    struct config_service *service = config_find_service(config, name, error);

    if (!service)
        return false;

    struct config_service removed = *service;
    struct error cause;

    REMOVE(config->services, service);
    if (edit_passes_checks(config, NULL, &cause)) {
        free(removed.name);
        value_release(&service_type, &removed);
        return true;
    }
    memmove(service + 1, service,
            (config->services.items + config->services.count++ - service) * sizeof(*service));
    *service = removed;
    place_pools(config);
    return fail(error, "without service %s, its pool would move to another node: %s",
                quote(name).text, cause.text);
}

/* `[2001:db8::1]:80` is an address to whoever types it, but a syntax error to YAML. */
static bool read_backend(const struct config *config, const char *text,
                         struct config_backend *backend, struct error *error)
{
    struct endpoint endpoint;
    char *yaml = endpoint_parse(text, &endpoint) ? xasprintf("\"%s\"", text) : xstrdup(text);
    bool read = edit_read_text(config, &backend_type, yaml, backend, error);

    backend->place = (struct place){0};
    free(yaml);
    return read;
}

bool config_add_backend(struct config *config, const char *service_name, const char *text,
                        struct error *error)
{
    struct config_service *service = config_find_service(config, service_name, error);
    struct config_backend backend = {0};

    if (service && read_backend(config, text, &backend, error)) {
        *APPEND(service->backends) = backend;
        if (edit_passes_checks(config, service, error))
            return true;
        service->backends.count--;
    }
    value_release(&backend_type, &backend);
    return false;
}

bool config_remove_backend(struct config *config, const char *service_name, const char *address,
                           struct error *error)
{
    struct config_service *service = config_find_service(config, service_name, error);
    struct config_backend *backend = service ? config_find_backend(service, address, error) : NULL;

    if (!backend)
        return false;
    value_release(&backend_type, backend);
    REMOVE(service->backends, backend);
    return true;
}

bool config_set_timeout(struct timeouts *timeouts, const char *key, const char *duration,
                        struct error *error)
{
    const struct field *field = field_find(&timeouts_type, key, error);

    if (!field)
        return false;

    bool unsets = !strcasecmp(duration, "default");

    if (field->inlined)
        return port_timeout_set(timeouts, key, unsets ? NULL : duration, error);
    if (unsets) {
        memset(field_in(field, timeouts), 0, field->type->size);
        return true;
    }

    struct error cause;

    return value_parse(NULL, field->type, duration, field_in(field, timeouts), &cause) ||
           fail(error, "%s: %s", field->key, cause.text);
}
