/* Makes backends of the records of each service's names, and of those that are leaving. */
#include "weir/config/resolved.h"

#include <string.h>
#include <sys/param.h>

#include "weir/policy/schedule.h"

#include "config/compile/key_map.h"
#include "config/schema/schema.h"

struct resolution {
    const struct config *config;
    struct config_service *service;
    struct key_map taken;
    size_t *room; /* for backends, over all services */
};

struct config_dns_backend *config_find_dns_backend(const struct config_service *service,
                                                   const char *dns)
{
    for (size_t i = 0; i < service->dns_backends.count; i++)
        if (!strcmp(service->dns_backends.items[i].dns, dns))
            return &service->dns_backends.items[i];
    return NULL;
}

void config_unresolve(struct config *config)
{
    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[i];
        size_t kept = 0;

        for (size_t j = 0; j < service->backends.count; j++) {
            if (!config_backend_is_declared(&service->backends.items[j]))
                value_release(&backend_type, &service->backends.items[j]);
            else
                service->backends.items[kept++] = service->backends.items[j];
        }
        service->backends.count = kept;
    }
}

/* False if a backend at another index has that address and port. */
static bool take(struct resolution *resolution, const struct endpoint *endpoint, uint32_t index)
{
    return key_map_add(&resolution->taken, (struct key){endpoint->addr, endpoint->port}, index) ==
           index;
}

static void add_backend(struct resolution *resolution, const struct config_dns_backend *name,
                        const struct dns_record *record, unsigned rank)
{
    struct config_service *service = resolution->service;
    unsigned level = rank + name->settings.options.backup;

    if (!*resolution->room || service->backends.count >= SERVICE_BACKENDS_MAX ||
        !take(resolution, &record->endpoint, service->backends.count))
        return;

    struct config_backend *backend = APPEND(service->backends);

    *backend = name->settings;
    value_retain(&backend_type, backend);
    backend->options.endpoint = record->endpoint;
    backend->options.backup = level > 0;
    backend->tier = level ? level - 1 : 0;
    /* To SRV, weight 0 is the least share and not none. */
    backend->weight = MIN(backend->weight * MAX(record->weight, 1u), UINT16_MAX);
    backend->source = name - service->dns_backends.items + 1;
    backend->left_ms = record->left_ms;
    if (record->left_ms)
        backend->drain = DRAIN_ALL;
    --*resolution->room;
}

static int compare_priorities(const void *left, const void *right)
{
    const struct dns_record *a = left, *b = right;
    int order = a->priority - b->priority;

    order = order ? order : addr_compare(&a->endpoint.addr, &b->endpoint.addr);
    return order ? order : a->endpoint.port - b->endpoint.port;
}

static void add_backends(struct resolution *resolution, const struct config_dns_backend *name,
                         bool have_left)
{
    struct dns_records usable = {0};

    for (size_t i = 0; i < name->records.count; i++) {
        const struct dns_record *record = &name->records.items[i];

        if (!!record->left_ms == have_left &&
            config_takes_backend(resolution->config, resolution->service, &record->endpoint))
            *APPEND(usable) = *record;
    }
    SORT(usable, compare_priorities);
    for (size_t i = 0, rank = 0; i < usable.count; i++) {
        rank += i && usable.items[i].priority != usable.items[i - 1].priority;
        add_backend(resolution, name, &usable.items[i], rank);
    }
    free(usable.items);
}

/* An address that has left one name may have come to another, so those that have left go last. */
static void resolve_service(const struct config *config, struct config_service *service,
                            size_t *room)
{
    size_t count = service->backends.count;

    for (size_t i = 0; i < service->dns_backends.count; i++)
        count += service->dns_backends.items[i].records.count;

    struct resolution resolution = {config, service, key_map_create(count), room};

    for (size_t i = 0; i < service->backends.count; i++)
        take(&resolution, &service->backends.items[i].options.endpoint, i);
    for (size_t i = 0; i < service->dns_backends.count; i++)
        add_backends(&resolution, &service->dns_backends.items[i], false);
    for (size_t i = 0; i < service->dns_backends.count; i++)
        add_backends(&resolution, &service->dns_backends.items[i], true);
    key_map_free(&resolution.taken);
}

void config_resolve(struct config *config)
{
    size_t room = BACKENDS_MAX;

    config_unresolve(config);
    for (size_t i = 0; i < config->services.count; i++)
        room -= MIN(room, config->services.items[i].backends.count);
    for (size_t i = 0; i < config->services.count; i++)
        if (config->services.items[i].dns_backends.count)
            resolve_service(config, &config->services.items[i], &room);
}

size_t config_add_leavers(const struct config *config, struct config_service *service,
                          const struct config_backend *leavers, size_t count)
{
    size_t before = service->backends.count;
    struct resolution resolution = {.taken = key_map_create(before + count)};

    for (size_t i = 0; i < before; i++)
        take(&resolution, &service->backends.items[i].options.endpoint, i);
    for (size_t i = 0; i < count && service->backends.count < SERVICE_BACKENDS_MAX; i++) {
        const struct endpoint *endpoint = &leavers[i].options.endpoint;

        if (!config_takes_backend(config, service, endpoint) ||
            !take(&resolution, endpoint, service->backends.count))
            continue;

        struct config_backend *backend = APPEND(service->backends);

        *backend = leavers[i];
        value_retain(&backend_type, backend);
    }
    key_map_free(&resolution.taken);
    return service->backends.count - before;
}
