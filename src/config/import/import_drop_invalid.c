/* Takes out of an import what `weir check` would refuse, and makes its services fit together. */
#include <search.h>
#include <stdlib.h>

#include "import.h"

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

/* A backend without a port has that of its service. */
static bool repeats(const struct config_service *service, const struct config_backend *backend,
                    void *const *seen)
{
    const struct port_range *ports = &service->listen.items->ports;
    struct config_backend twin = *backend;
    uint16_t *port = &twin.options.endpoint.port;

    if (ports->first == ports->last && (!*port || *port == ports->first))
        *port = *port ? 0 : ports->first;
    return tfind(backend, seen, compare_backends) || tfind(&twin, seen, compare_backends);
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
        if (repeats(service, backend, &seen)) {
            note(import, backend->place.line,
                 "this server is not carried over: it repeats another%s",
                 backend->options.backup ? "; to use failed servers as a last resort, set fail-open"
                                         : "");
        } else if (passes(import, &alone, backend->place.line)) {
            tsearch(backend, &seen, compare_backends);
            kept++;
            continue;
        }
        value_release(&backend_type, backend);
    }
    service->backends.count = kept;
    tdestroy(seen, keep);
}

static int compare_listeners(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    const struct listen *x = a->listen.items, *y = b->listen.items;
    int order = addr_compare(&x->addr, &y->addr);

    if (!order)
        order = (int)a->options.protocols - (int)b->options.protocols;
    if (!order && x->ports.last >= y->ports.first && y->ports.last >= x->ports.first)
        return 0;
    return order ? order : x->ports.first - y->ports.first;
}

/* Services for one port come first, and then the order is that of the input. */
static int compare_precedence(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    const struct port_range *x = &a->listen.items->ports, *y = &b->listen.items->ports;
    int order = (x->last - x->first) - (y->last - y->first);

    if (!order)
        order = place_compare(a->place, b->place);
    return order ? order : compare_listeners(a, b);
}

static bool has_every_port(const struct config_service *service)
{
    return service->listen.items->ports.first != service->listen.items->ports.last;
}

/* A service for every port overlaps only another of its kind: it gives way to the rest later. */
static int compare_conflicts(const void *left, const void *right)
{
    int order = has_every_port(left) - has_every_port(right);

    return order ? order : compare_listeners(left, right);
}

static int compare_positions(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    int order = compare_listeners(a, b);

    return order ? order : has_every_port(b) - has_every_port(a);
}

static void add_part(struct import *import, const struct config_service *whole, uint32_t first,
                     uint32_t last)
{
    if (first > last)
        return;
    import->backend_count += whole->backends.count;
    if (!import_within(import, whole->place.line, import->backend_count, BACKENDS_MAX,
                       "backends over all services") ||
        !import_spend(import, &(struct statement){.line = whole->place.line},
                      whole->allow.count + whole->deny.count))
        return;

    struct config_service *part = APPEND(import->config->services);

    *part = *whole;
    value_retain(&service_type, part);
    part->name = xasprintf("%s-%u-%u", whole->name, first, last);
    part->listen.items->ports = (struct port_range){first, last};
    /* Each part remembers its clients by itself, so the parts must choose alike. */
    part->options.scheduler = SCHEDULER_SOURCE_HASH;
    drop_refused_backends(import, part);
}

/*
 * IPVS lets a service for one port win over one for every port. In weir they cannot overlap, so the
 * latter is cut into the ranges between them. `others` are in the order of their ports.
 */
static void split_around(struct import *import, const struct config_service *whole,
                         const struct config_service *others, size_t count)
{
    uint32_t first = 1;

    import->backend_count -= whole->backends.count;
    for (size_t i = 0; i < count; i++) {
        add_part(import, whole, first, others[i].listen.items->ports.first - 1);
        first = others[i].listen.items->ports.first + 1;
    }
    add_part(import, whole, first, UINT16_MAX);
    note(import, whole->place.line,
         "service %s is split around the ports that others have; its parts use source-hash, so "
         "that a client gets one server on all of them",
         whole->name);
}

void split_overlapping_services(struct import *import)
{
    struct config *config = import->config;
    struct config_service *services = config->services.items;
    size_t count = config->services.count;

    if (!count)
        return;
    qsort(services, count, sizeof(*services), compare_positions);
    config->services.items = NULL;
    config->services.count = 0;
    for (struct config_service *service = services; service < services + count; service++) {
        struct config_service *end = service + 1;

        while (end < services + count && !compare_listeners(service, end))
            end++;
        if (end == service + 1) {
            *APPEND(config->services) = *service;
            continue;
        }
        split_around(import, service, service + 1, end - service - 1);
        free(service->name);
        value_release(&service_type, service);
    }
    free(services);
    SORT(config->services, compare_precedence);
}

void drop_refused_services(struct import *import)
{
    struct config *config = import->config;
    void *listeners = NULL;
    size_t kept = 0;

    SORT(config->services, compare_precedence);
    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[kept];

        *service = config->services.items[i];
        drop_refused_backends(import, service);
        if (tfind(service, &listeners, compare_conflicts)) {
            note(import, service->place.line,
                 "service %s is not carried over: another has its address and port", service->name);
        } else if (passes(import, service, service->place.line)) {
            tsearch(service, &listeners, compare_conflicts);
            kept++;
            continue;
        }
        free(service->name);
        value_release(&service_type, service);
    }
    config->services.count = kept;
    tdestroy(listeners, keep);
}
