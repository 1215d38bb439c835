/* Services and their backends. */
#include "weir/base/alloc.h"
#include "weir/policy/schedule.h"

#include "compile_private.h"

/*
 * New flows go to the backends of the best standing that the service has. A backup stands just
 * behind the others of its kind.
 */
enum standing {
    STANDING_HEALTHY = 0,
    STANDING_NEW = 2, /* it has yet to pass a check */
    STANDING_UNREACHABLE = 4,
    STANDING_LAST_RESORT = 6,
    STANDING_OUT,
};

static enum standing standing_if(const struct config_service *service,
                                 const struct config_backend *backend, bool passed)
{
    if (backend->drain || !backend->options.weight)
        return STANDING_OUT;
    if (backend->failed)
        return service->options.fail_open ? STANDING_LAST_RESORT : STANDING_OUT;
    if (backend->unreachable)
        return STANDING_UNREACHABLE + backend->options.backup;
    return (passed ? STANDING_HEALTHY : STANDING_NEW) + backend->options.backup;
}

static enum standing standing_of(const struct config_service *service,
                                 const struct config_backend *backend)
{
    return standing_if(service, backend, backend->passed || service->health.type == HEALTH_NONE);
}

static enum standing best_standing(const struct config_service *service)
{
    enum standing best = STANDING_OUT;

    for (size_t i = 0; i < service->backends.count && best != STANDING_HEALTHY; i++) {
        enum standing standing = standing_of(service, &service->backends.items[i]);

        if (standing < best)
            best = standing;
    }
    return best;
}

bool service_has_healthy_backend(const struct config_service *service)
{
    return best_standing(service) < STANDING_NEW;
}

enum fate backend_fate(const struct config_service *service, const struct config_backend *backend,
                       bool has_healthy)
{
    bool can_move = has_healthy && service->options.protocol == IPPROTO_UDP;

    if (backend->unreachable)
        return can_move ? FATE_WATCH : FATE_LIVE;
    if (!backend->failed || (service->options.fail_open && !has_healthy))
        return FATE_LIVE;
    if (service->health.on_down == ON_DOWN_RESET)
        return FATE_END;
    return can_move && !backend->drain ? FATE_FINISH : FATE_WATCH;
}

bool service_moved(const struct service *before, const struct service *now)
{
    const struct service_options *a = &before->options, *b = &now->options;

    return !addr_equal(&a->listen.addr, &b->listen.addr) ||
           a->listen.ports.first != b->listen.ports.first ||
           a->listen.ports.last != b->listen.ports.last || a->protocol != b->protocol ||
           a->mode != b->mode;
}

size_t count_backends(const struct snapshot *snapshot)
{
    size_t count = 0;

    for (uint32_t i = 0; i < snapshot->service_count; i++)
        count += snapshot->services[i].backend_count;
    return count;
}

static struct key key_of_backend(const struct backend *backend)
{
    return (struct key){backend->options.endpoint.addr, backend->options.endpoint.port};
}

static bool identify_backends(struct compilation *c, struct service *service,
                              const struct service *before)
{
    uint32_t known = before && !service_moved(before, service) ? before->backend_count : 0;
    struct key_map ids = key_map_create(known);
    bool ok = true;

    for (uint32_t i = 0; i < known; i++)
        key_map_add(&ids, key_of_backend(&before->backends[i]), before->backends[i].id);
    for (uint32_t i = 0; ok && i < service->backend_count; i++) {
        struct backend *backend = &service->backends[i];

        backend->id = key_map_find(&ids, key_of_backend(backend));
        ok = backend->id != INDEX_NONE || take_id(c, IDS_OF_OTHERS, service->id, &backend->id);
    }
    key_map_free(&ids);
    return ok;
}

static struct backend *backends_of(const struct config_service *source)
{
    struct backend *backends = xcalloc(source->backends.count, sizeof(*backends));
    enum standing best = best_standing(source);

    for (size_t i = 0; i < source->backends.count; i++) {
        const struct config_backend *backend = &source->backends.items[i];

        backends[i].options = backend->options;
        backends[i].eligible = best != STANDING_OUT && standing_of(source, backend) == best;
        backends[i].keeps_clients =
            best != STANDING_OUT && standing_if(source, backend, true) <= best;
    }
    return backends;
}

static bool compile_service(struct compilation *c, struct service *service,
                            const struct config_service *source, const struct service *before)
{
    enum synproxy_mode synproxy = source->options.synproxy;

    *service = (struct service){
        .name = xstrdup(source->name),
        .id = before ? before->id : ID_NONE,
        .options = source->options,
        .timeouts = resolve_timeouts(&source->timeouts, c->config, DEFAULTS_OF_SERVICES),
        .active = config_service_node(c->config, source),
        .allow = prefix_table_share(source->allow.table),
        .deny = prefix_table_share(source->deny.table),
        .proxying =
            synproxy == SYNPROXY_ALWAYS || (synproxy == SYNPROXY_AUTO && source->under_attack),
        .backends = backends_of(source),
        .backend_count = source->backends.count,
    };
    if (source->pool != INDEX_NONE) {
        service->pool = &c->snapshot->pools[source->pool];
        c->snapshot->pools[source->pool].has_services = true;
    }
    if (!before && !take_id(c, IDS_OF_SERVICES, ID_NONE, &service->id))
        return false;
    service->schedule = schedule_build(service, before ? before->schedule : NULL);
    return identify_backends(c, service, before);
}

bool compile_services(struct compilation *c)
{
    const struct snapshot *previous = c->previous;
    struct snapshot *snapshot = c->snapshot;
    struct key_map indexes = key_map_create(previous->service_count);
    bool ok = true;

    for (uint32_t i = 0; i < previous->service_count; i++)
        key_map_add(&indexes, key_of_name(previous->services[i].name, 0), i);
    snapshot->service_count = c->config->services.count;
    snapshot->services = xcalloc(snapshot->service_count, sizeof(struct service));
    for (uint32_t i = 0; ok && i < snapshot->service_count; i++) {
        const struct config_service *source = &c->config->services.items[i];
        uint32_t index = key_map_find(&indexes, key_of_name(source->name, 0));

        ok = compile_service(c, &snapshot->services[i], source,
                             index == INDEX_NONE ? NULL : &previous->services[index]);
    }
    key_map_free(&indexes);
    return ok;
}
