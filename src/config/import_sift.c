/* Takes out of an import what `weir check` would refuse. */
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
    const struct port_range *ports = &service->options.listen.ports;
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

void drop_refused_services(struct import *import)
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
