/* Finds the removed backends that stay, and the drains that a change ends. */
#include "removals.h"

#include <string.h>

#include "weir/base/alloc.h"
#include "weir/config/resolved.h"

#include "control/state/dns_records.h"

static bool stands_in(const struct config_dns_backend *name, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < name->records.count; i++)
        if (name->records.items[i].endpoint.port == endpoint->port &&
            addr_equal(&name->records.items[i].endpoint.addr, &endpoint->addr))
            return dns_record_stands_in(&name->records.items[i]);
    return false;
}

static void amend_removal(struct lines *changes, const struct config_service *service,
                          const struct config_backend *backend)
{
    const struct config_dns_backend *name = &service->dns_backends.items[backend->source - 1];
    const struct endpoint *endpoint = &backend->options.endpoint;
    char *line =
        xasprintf("service %s: backend %s: removed", service->name, backend_text(endpoint).text);

    for (size_t i = 0; i < changes->count; i++) {
        if (strcmp(changes->items[i], line) != 0)
            continue;
        free(changes->items[i]);
        changes->items[i] = xasprintf("%s from the list, but %s %s", line,
                                      stands_in(name, endpoint) ? "serves until it is replaced from"
                                                                : "stays as an address of",
                                      name->dns);
    }
    free(line);
}

/* Marks the ids of those that stay. */
static void follow_service(const struct running *running, const struct config_service *service,
                           bool *stays, struct lines *changes)
{
    for (size_t i = 0; i < service->backends.count; i++) {
        const struct config_backend *backend = &service->backends.items[i];
        uint32_t id =
            snapshot_backend_id(running->snapshot, service->name, &backend->options.endpoint);

        if (id == ID_NONE || backend->left_ms)
            continue;
        stays[id] = true;
        if (backend->source && config_backend_is_declared(running_backend(running, id)))
            amend_removal(changes, service, backend);
    }
}

void removals_explain(const struct running *running, struct config *next,
                      struct change_report *report)
{
    const struct snapshot *snapshot = running->snapshot;
    bool *stays = xcalloc(snapshot->target_count, sizeof(*stays));

    dns_records_carry(running, running->config, next);
    for (size_t i = 0; i < next->services.count; i++)
        follow_service(running, &next->services.items[i], stays, &report->changes);
    for (uint32_t id = 0; id < snapshot->target_count; id++) {
        const struct target *target = &snapshot->targets[id];

        if (target->backend && !stays[id] && running->runtime->backends[id].drained)
            *APPEND(report->diagnostics.warnings) = xasprintf(
                "note: service %s: backend %s loses its drain, and will serve if it is added again",
                target->service->name, backend_text(&target->backend->options.endpoint).text);
    }
    free(stays);
}
