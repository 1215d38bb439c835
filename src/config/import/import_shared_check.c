/* In keepalived each server has its own check. This gives their service what they have in common.
 */
#include <stdlib.h>

#include "weir/config/edit.h"

#include "import.h"

/* Unless the backend's check differs from the shared one in more than its port. */
static void give_up_own(struct config_backend *backend, const struct config_health *shared)
{
    struct config_health *own = backend->health.items, but_for_port = *own;
    uint32_t port = own->port ? own->port : backend->options.endpoint.port;

    but_for_port.port = shared->port;
    if (!config_health_equal(&but_for_port, shared) || (!port && shared->port))
        return;
    if (own->port != shared->port && port != shared->port)
        backend->health_port = port;
    config_health_free(own);
    free(own);
    backend->health.items = NULL;
    backend->health.count = 0;
}

void share_health(struct config_service *service)
{
    struct config_backend *backends = service->backends.items;
    size_t count = service->backends.count, first = 0;

    while (first < count && !backends[first].health.count)
        first++;
    if (first == count)
        return;
    config_health_free(&service->health);
    service->health = config_health_copy(backends[first].health.items);
    for (size_t i = 0; i < count; i++) {
        if (backends[i].health.count)
            give_up_own(&backends[i], &service->health);
        else
            record_set_defaults(&health_type, APPEND(backends[i].health));
    }
}

void reset_when_down(struct config_service *service)
{
    service->health.on_down = ON_DOWN_RESET;
    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[i];

        if (backend->health.count && backend->health.items->type != HEALTH_NONE)
            backend->health.items->on_down = ON_DOWN_RESET;
    }
}

void keep_check_port(const struct config_service *service, struct config_backend *backend)
{
    const struct config_health *check = config_check_of(service, backend);

    if (health_has_port(check) && !check->port && !backend->health_port)
        backend->health_port = backend->options.endpoint.port;
}

void share_check_port(struct config_service *service)
{
    uint32_t port = 0;

    for (size_t i = 0; i < service->backends.count; i++) {
        const struct config_backend *backend = &service->backends.items[i];

        if (backend->health.count)
            continue;
        if (!backend->health_port || (port && backend->health_port != port))
            return;
        port = backend->health_port;
    }
    service->health.port = port ? port : service->health.port;
    for (size_t i = 0; i < service->backends.count; i++)
        if (!service->backends.items[i].health.count)
            service->backends.items[i].health_port = 0;
}
