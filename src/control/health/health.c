/* Which backends are checked, and the batches in which their verdicts become run-time state. */
#include "health.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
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
    bool has_news[SERVICE_IDS_MAX];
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

/* Whether the id is of a service with a health check, or of its backend. NULL checks nothing. */
static bool is_checked(const struct health *health, const struct config *config, uint32_t id)
{
    const struct service *service = config ? health->snapshot->targets[id].service : NULL;

    return service &&
           config->services.items[service - health->snapshot->services].health.type != HEALTH_NONE;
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

/* Those among which the check's own port lies, or else the first that `listen` names. */
static struct port_range ports_to_check(const struct listens *listens, uint16_t port)
{
    const struct listen *named = listens_first_named(listens);

    for (size_t i = 0; i < listens->count; i++)
        if (port_range_has(listens->items[i].ports, port))
            return listens->items[i].ports;
    return (named ? named : listens->items)->ports;
}

static void follow_service(struct health *health, const struct service *service,
                           const struct config_health *settings)
{
    if (!health->groups[service->id])
        health->groups[service->id] = xmemdup(
            &(struct check_group){
                .service = xstrdup(service->name), .id = service->id, .checker = &health->checker},
            1, sizeof(struct check_group));

    struct check_group *group = health->groups[service->id];
    bool changed = !config_health_equal(&group->settings, settings);

    group->service_ports = ports_to_check(&service->listen, settings->port);
    group->client_address = service->options.client_address;
    if (changed) {
        config_health_free(&group->settings);
        group->settings = config_health_copy(settings);
    }
    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct backend *backend = &service->backends[i];
        struct backend_check **check = &health->checks[backend->id];

        if (!*check)
            *check = backend_check_create(group, &backend->options.endpoint,
                                          health->runtime->backends[backend->id].verdict);
        else if (changed)
            backend_check_restart(*check);
    }
}

void health_follow(struct health *health, const struct config *config,
                   const struct snapshot *snapshot)
{
    health->snapshot = snapshot;
    if (health->config_serial == snapshot->config_serial)
        return;
    health->config_serial = snapshot->config_serial;
    drop_unchecked(health, config);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        if (config->services.items[i].health.type != HEALTH_NONE)
            follow_service(health, &snapshot->services[i], &config->services.items[i].health);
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

struct health *health_create(struct event_base *base, struct runtime *runtime, struct paths *paths,
                             verdict_callback *changed, void *context)
{
    struct health *health = xcalloc(1, sizeof(*health));

    health->checker =
        (struct checker){.base = base, .paths = paths, .changed = on_verdict, .context = health};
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
