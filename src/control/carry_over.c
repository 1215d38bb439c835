#include "carry_over.h"

#include <string.h>

/* These two search on from the last find, so lists in the same order take linear time. */
static struct config_service *same_service(const struct config *config,
                                           const struct config_service *service, size_t *at)
{
    size_t count = config->services.count;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count)
        if (strcmp(config->services.items[*at].name, service->name) == 0)
            return &config->services.items[*at];
    return NULL;
}

static struct config_backend *same_backend(const struct config_service *service,
                                           const struct config_backend *backend, size_t *at)
{
    const struct endpoint *wanted = &backend->options.endpoint;
    size_t count = service ? service->backends.count : 0;

    for (size_t tried = 0; tried < count; tried++, *at = (*at + 1) % count) {
        const struct endpoint *endpoint = &service->backends.items[*at].options.endpoint;

        if (endpoint->port == wanted->port && addr_equal(&endpoint->addr, &wanted->addr))
            return &service->backends.items[*at];
    }
    return NULL;
}

static void carry_over_service(struct config_service *next, const struct config_service *running,
                               const struct config_service *filed)
{
    size_t in_next = 0, in_filed = 0;

    next->under_attack = running->under_attack && next->options.synproxy == SYNPROXY_AUTO;
    for (size_t i = 0; i < running->backends.count; i++) {
        const struct config_backend *was = &running->backends.items[i];
        struct config_backend *now =
            was->drain || was->failed ? same_backend(next, was, &in_next) : NULL;

        if (!now)
            continue;

        const struct config_backend *written =
            was->drain ? same_backend(filed, was, &in_filed) : NULL;

        now->failed = was->failed && next->health.type != HEALTH_NONE;
        now->drain |= was->drain && !(written && written->drain);
    }
}

void carry_over(struct config *next, const struct config *running, const struct config *filed)
{
    size_t in_next = 0, in_filed = 0;

    for (size_t i = 0; i < running->services.count; i++) {
        const struct config_service *was = &running->services.items[i];
        struct config_service *now = same_service(next, was, &in_next);

        if (now)
            carry_over_service(now, was, same_service(filed, was, &in_filed));
    }
}
