#include "carry_over.h"

#include <string.h>

struct config_service *service_named(const struct config *config, const char *name, size_t *at)
{
    size_t count = config->services.count;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count)
        if (strcmp(config->services.items[*at].name, name) == 0)
            return &config->services.items[*at];
    return NULL;
}

struct config_backend *backend_at(const struct config_service *service,
                                  const struct endpoint *wanted, size_t *at)
{
    size_t count = service ? service->backends.count : 0;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count) {
        const struct endpoint *endpoint = &service->backends.items[*at].options.endpoint;

        if (endpoint->port == wanted->port && addr_equal(&endpoint->addr, &wanted->addr))
            return &service->backends.items[*at];
    }
    return NULL;
}

bool drained_by_command(const struct config_backend *backend, const struct config_service *filed,
                        size_t *at)
{
    const struct config_backend *written =
        backend->drain ? backend_at(filed, &backend->options.endpoint, at) : NULL;

    return backend->drain && !(written && written->drain);
}

static void carry_over_service(struct config_service *next, const struct config_service *running,
                               const struct config_service *filed)
{
    size_t in_next = 0, in_filed = 0;

    next->under_attack = running->under_attack && next->options.synproxy == SYNPROXY_AUTO;
    for (size_t i = 0; i < running->backends.count; i++) {
        const struct config_backend *was = &running->backends.items[i];
        struct config_backend *now =
            was->drain || was->failed ? backend_at(next, &was->options.endpoint, &in_next) : NULL;

        if (!now)
            continue;
        now->failed = was->failed && next->health.type != HEALTH_NONE;
        now->drain |= drained_by_command(was, filed, &in_filed);
    }
}

void carry_over(struct config *next, const struct config *running, const struct config *filed)
{
    size_t in_next = 0, in_filed = 0;

    for (size_t i = 0; i < running->services.count; i++) {
        const struct config_service *was = &running->services.items[i];
        struct config_service *now = service_named(next, was->name, &in_next);

        if (now)
            carry_over_service(now, was, service_named(filed, was->name, &in_filed));
    }
}
