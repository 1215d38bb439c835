/* Which backends are checked, and the batches in which their verdicts become run-time state. */
#include "health.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/compile.h"
#include "weir/config/edit.h"

#include "check.h"

enum { BATCH_MS = 50 };

struct health {
    struct checker checker;
    struct runtime *runtime;
    const struct snapshot *snapshot;
    uint64_t config_serial;
    verdict_callback *changed;
    void *context;
    struct event *batch_timer;
    /* By id. */
    bool has_news[SERVICE_IDS_MAX], has_too_few[SERVICE_IDS_MAX];
    struct check_group *groups[SERVICE_IDS_MAX];
    struct backend_check *checks[IDS_MAX];
};

static void on_verdict(void *context, const struct check_group *group)
{
    struct health *health = context;

    health->has_news[group->id] = true;
    if (!evtimer_pending(health->batch_timer, NULL))
        evtimer_add(health->batch_timer, (struct timeval[]){timeval_of_ms(BATCH_MS)});
}

static void record_verdicts(struct health *health, const struct service *service)
{
    for (uint32_t i = 0; i < service->backend_count; i++) {
        uint32_t id = service->backends[i].id;
        const struct health_status *status = health_of(health, id);

        if (status)
            health->runtime->backends[id].verdict =
                (struct health_verdict){status->failed, status->passed, status->unreachable};
    }
}

static void on_batch_timer(evutil_socket_t unused, short what, void *argument)
{
    struct health *health = argument;
    LIST(uint32_t) services = {0};

    (void)unused, (void)what;
    for (uint32_t id = 0; id < SERVICE_IDS_MAX; id++) {
        if (health->has_news[id] && health->groups[id]) {
            record_verdicts(health, health->snapshot->targets[id].service);
            *APPEND(services) = id;
        }
        health->has_news[id] = false;
    }
    health->changed(health->context, services.items, services.count);
    free(services.items);
}

void health_flush(struct health *health)
{
    if (!evtimer_pending(health->batch_timer, NULL))
        return;
    evtimer_del(health->batch_timer);
    on_batch_timer(-1, EV_TIMEOUT, health);
}

/* Whether the id is of a backend with a health check, or of its service. NULL checks nothing. */
static bool is_checked(const struct health *health, const struct config *config, uint32_t id)
{
    const struct target *target = config ? &health->snapshot->targets[id] : NULL;

    if (!target || !target->service)
        return false;

    const struct config_service *source =
        &config->services.items[target->service - health->snapshot->services];

    if (!target->backend)
        return config_has_checks(source);
    return config_check_of(source,
                           &source->backends.items[target->backend - target->service->backends])
               ->type != HEALTH_NONE;
}

/* A check stays with a backend whose service has moved, which has given it a new id. */
static void drop_unchecked(struct health *health, const struct config *config)
{
    for (uint32_t id = 0; id < IDS_MAX; id++) {
        if (!health->checks[id] || is_checked(health, config, id))
            continue;

        uint32_t successor = config ? health->snapshot->targets[id].successor_id : ID_NONE;

        if (is_checked(health, config, successor))
            health->checks[successor] = health->checks[id];
        else
            backend_check_free(health->checks[id]);
        health->checks[id] = NULL;
    }
    for (uint32_t id = 0; id < SERVICE_IDS_MAX; id++) {
        if (!health->groups[id] || is_checked(health, config, id))
            continue;
        config_health_free(&health->groups[id]->settings);
        free(health->groups[id]->service);
        free(health->groups[id]);
        health->groups[id] = NULL;
    }
}

/* Whether the service's own connections go to that port of the backend. */
static bool is_served_on(const struct config_service *service, const struct endpoint *backend,
                         uint16_t port)
{
    for (size_t i = 0; !backend->port && i < service->listen.count; i++)
        if (port_range_has(service->listen.items[i].ports, port))
            return true;
    return port == backend->port;
}

static uint16_t port_to_check(const struct config_service *service,
                              const struct config_backend *backend)
{
    const struct listen *named = listens_first_named(&service->listen);
    const uint32_t choices[] = {backend->health_port, config_check_of(service, backend)->port,
                                backend->options.endpoint.port};

    for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
        if (choices[i])
            return choices[i];
    return named ? named->ports.first : 0;
}

static struct addr address_to_check(const struct config_service *service,
                                    const struct config_backend *backend)
{
    const struct addr *own = &backend->options.endpoint.addr;

    if (config_check_of(service, backend)->target == CHECK_BACKEND)
        return *own;
    for (size_t i = 0; i < service->listen.count; i++)
        if (addr_family(&service->listen.items[i].addr) == addr_family(own))
            return service->listen.items[i].addr;
    return service->listen.items->addr;
}

static struct check_aim aim_of(const struct config_service *service,
                               const struct config_backend *backend, uint32_t id)
{
    struct check_aim aim = {id,
                            backend->options.endpoint,
                            {address_to_check(service, backend), port_to_check(service, backend)},
                            CLIENT_ADDRESS_NONE};

    if (is_served_on(service, &aim.backend, aim.target.port))
        aim.client_address = service->options.client_address;
    return aim;
}

static void follow_service(struct health *health, const struct service *service,
                           const struct config_service *source)
{
    if (!health->groups[service->id])
        health->groups[service->id] = xmemdup(
            &(struct check_group){
                .service = xstrdup(service->name), .id = service->id, .checker = &health->checker},
            1, sizeof(struct check_group));

    struct check_group *group = health->groups[service->id];
    bool changed = !config_health_equal(&group->settings, &source->health);

    if (changed) {
        config_health_free(&group->settings);
        group->settings = config_health_copy(&source->health);
    }
    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct config_backend *backend = &source->backends.items[i];
        uint32_t id = service->backends[i].id;
        struct backend_check **check = &health->checks[id];

        if (config_check_of(source, backend)->type == HEALTH_NONE)
            continue;
        if (!*check)
            *check = backend_check_create(group, health->runtime->backends[id].verdict);
        backend_check_aim(*check, (struct check_aim[]){aim_of(source, backend, id)},
                          backend->health.count ? backend->health.items : NULL, changed);
    }
}

/* Drains and weights bear on it too, so every publication is looked at. */
static void log_minimums(struct health *health, const struct config *config)
{
    for (uint32_t i = 0; i < health->snapshot->service_count; i++) {
        const struct service *service = &health->snapshot->services[i];
        const struct config_service *source = &config->services.items[i];
        bool too_few = service_has_too_few(source, service, health->runtime);

        if (too_few && !health->has_too_few[service->id])
            log_warning("service %s: fewer than %u backends are healthy", service->name,
                        source->min_healthy);
        else if (!too_few && health->has_too_few[service->id] && source->min_healthy > 1)
            log_info("service %s: enough backends are healthy", service->name);
        health->has_too_few[service->id] = too_few;
    }
}

void health_follow(struct health *health, const struct config *config,
                   const struct snapshot *snapshot)
{
    health->snapshot = snapshot;
    log_minimums(health, config);
    if (health->config_serial == snapshot->config_serial)
        return;
    health->config_serial = snapshot->config_serial;
    drop_unchecked(health, config);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        if (config_has_checks(&config->services.items[i]))
            follow_service(health, &snapshot->services[i], &config->services.items[i]);
}

void health_review_paths(struct health *health)
{
    for (uint32_t id = 0; id < health->snapshot->target_count; id++)
        if (health->checks[id])
            backend_check_review_path(health->checks[id]);
}

const struct health_status *health_of(const struct health *health, uint32_t backend)
{
    return health->checks[backend] ? &health->checks[backend]->status : NULL;
}

bool health_connects_to(const struct health *health, uint32_t backend, uint16_t port)
{
    const struct backend_check *check = health->checks[backend];
    enum health_type type = check ? settings_of(check)->type : HEALTH_NONE;

    return (type == HEALTH_TCP || type == HEALTH_HTTP || type == HEALTH_HTTPS ||
            type == HEALTH_SMTP) &&
           check->aim.target.port == port;
}

struct health *health_create(struct event_base *base, struct runtime *runtime, struct paths *paths,
                             verdict_callback *changed, void *context)
{
    struct health *health = xcalloc(1, sizeof(*health));

    health->checker = (struct checker){.base = base,
                                       .paths = paths,
                                       .changed = on_verdict,
                                       .context = health,
                                       .direct = &runtime->direct_checks};
    health->runtime = runtime;
    health->changed = changed;
    health->context = context;
    health->batch_timer = evtimer_new(base, on_batch_timer, health);
    checker_start(&health->checker);
    return health;
}

void health_free(struct health *health)
{
    if (!health)
        return;
    drop_unchecked(health, NULL);
    checker_stop(&health->checker);
    event_free(health->batch_timer);
    free(health);
}
