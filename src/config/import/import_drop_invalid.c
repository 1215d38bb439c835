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
    struct config_backend twin = *backend;
    uint16_t *port = &twin.options.endpoint.port, only = listens_only_port(&service->listen);

    if (!*port || *port == only)
        *port = *port ? 0 : only;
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

/* An address and protocol, on one port or on every port. */
struct binding {
    struct listen listen;
    uint32_t protocols;
};

static bool has_every_port(const struct listen *listen)
{
    return listen->ports.first != listen->ports.last;
}

/* Every port comes before the single ports of its address, and equals none of them. */
static int compare_bindings(const void *left, const void *right)
{
    const struct binding *a = left, *b = right;
    int order = addr_compare(&a->listen.addr, &b->listen.addr);

    if (!order)
        order = (int)a->protocols - (int)b->protocols;
    if (!order)
        order = has_every_port(&b->listen) - has_every_port(&a->listen);
    return order ? order : a->listen.ports.first - b->listen.ports.first;
}

/* Services on single ports come first, and then the order is that of the input. */
static int compare_precedence(const void *left, const void *right)
{
    const struct config_service *a = left, *b = right;
    int order = has_every_port(a->listen.items) - has_every_port(b->listen.items);

    return order ? order : place_compare(a->place, b->place);
}

static void add_ports(struct listens *listens, struct addr addr, uint32_t first, uint32_t last)
{
    if (first <= last)
        *APPEND(*listens) = (struct listen){addr, {first, last}};
}

/* The single ports of its address follow `whole` in a sorted list. False if there is none. */
static bool add_ports_between(struct listens *listens, const struct binding *whole,
                              const struct binding *end)
{
    const struct binding *other = whole + 1;
    uint32_t first = 1;

    for (; other < end && other->protocols == whole->protocols &&
           addr_equal(&other->listen.addr, &whole->listen.addr);
         other++) {
        add_ports(listens, whole->listen.addr, first, other->listen.ports.first - 1);
        first = other->listen.ports.first + 1;
    }
    add_ports(listens, whole->listen.addr, first, UINT16_MAX);
    return other > whole + 1;
}

/* IPVS lets a service for one port win over one for every port. In weir they cannot overlap. */
static void split_around(struct import *import, struct config_service *service,
                         const struct binding *sorted, size_t count)
{
    struct listens ranges = {0};
    bool split = false;

    for (size_t i = 0; i < service->listen.count; i++) {
        struct binding whole = {service->listen.items[i], service->options.protocols};

        split |= add_ports_between(&ranges,
                                   bsearch(&whole, sorted, count, sizeof(whole), compare_bindings),
                                   sorted + count);
    }
    free(service->listen.items);
    service->listen = ranges;
    if (split && import_within(import, service->place.line, ranges.count, SERVICE_LISTENS_MAX,
                               "addresses in a service"))
        note(import, service->place.line, "service %s is split around the ports that others have",
             service->name);
}

void split_overlapping_services(struct import *import)
{
    struct config *config = import->config;
    LIST(struct binding) all = {0};

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        for (size_t j = 0; j < service->listen.count; j++)
            *APPEND(all) = (struct binding){service->listen.items[j], service->options.protocols};
    }
    SORT(all, compare_bindings);
    for (size_t i = 0; all.count && i < config->services.count; i++)
        if (has_every_port(config->services.items[i].listen.items))
            split_around(import, &config->services.items[i], all.items, all.count);
    free(all.items);
}

/* Keeps those that no earlier service has, and adds them to the tree. False if none is left. */
static bool take_addresses(struct import *import, struct config_service *service, void **taken)
{
    size_t kept = 0, count = service->listen.count;

    for (size_t i = 0; i < count; i++) {
        struct binding binding = {service->listen.items[i], service->options.protocols};

        if (!tfind(&binding, taken, compare_bindings)) {
            tsearch(xmemdup(&binding, 1, sizeof(binding)), taken, compare_bindings);
            service->listen.items[kept++] = binding.listen;
        } else if (count > 1) {
            char *text = value_line(&listen_type, (struct operand){.value = &binding.listen});

            note(import, service->place.line, "%s is left out of service %s: it is in use already",
                 text, service->name);
            free(text);
        }
    }
    service->listen.count = kept;
    return kept ||
           note(import, service->place.line,
                "service %s is not carried over: another has its address and port", service->name);
}

static void give_back_addresses(const struct config_service *service, void **taken)
{
    for (size_t i = 0; i < service->listen.count; i++) {
        struct binding binding = {service->listen.items[i], service->options.protocols};
        void *kept = *(void **)tfind(&binding, taken, compare_bindings);

        tdelete(&binding, taken, compare_bindings);
        free(kept);
    }
}

void drop_refused_services(struct import *import)
{
    struct config *config = import->config;
    void *taken = NULL;
    size_t kept = 0;

    SORT(config->services, compare_precedence);
    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[kept];

        *service = config->services.items[i];
        if (take_addresses(import, service, &taken)) {
            drop_refused_backends(import, service);
            if (passes(import, service, service->place.line)) {
                kept++;
                continue;
            }
            give_back_addresses(service, &taken);
        }
        free(service->name);
        value_release(&service_type, service);
    }
    config->services.count = kept;
    tdestroy(taken, free);
}
