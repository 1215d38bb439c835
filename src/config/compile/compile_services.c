/* Services and their backends. */
#include "weir/base/alloc.h"

#include "compile_private.h"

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

/* A service that has moved gives its backends new ids, to tell their old flows from new ones. */
static bool identify_backends(struct compilation *c, struct service *service,
                              const struct service *before)
{
    struct backend_runtime *states = c->compiler->runtime.backends;
    uint32_t known = before ? before->backend_count : 0;
    struct key_map ids = key_map_create(known);
    bool ok = true, moved = before && service_moved(before, service);

    for (uint32_t i = 0; i < known; i++)
        key_map_add(&ids, key_of_backend(&before->backends[i]), before->backends[i].id);
    for (uint32_t i = 0; ok && i < service->backend_count; i++) {
        struct backend *backend = &service->backends[i];
        uint32_t former = backend->id = key_map_find(&ids, key_of_backend(backend));

        if (former == INDEX_NONE || moved)
            ok = take_id(c, IDS_OF_OTHERS, service->id, &backend->id);
        if (ok && former != INDEX_NONE)
            states[backend->id] = states[former];
    }
    key_map_free(&ids);
    return ok;
}

static bool compile_service(struct compilation *c, struct service *service,
                            const struct config_service *source, const struct service *before)
{
    *service = (struct service){
        .name = xstrdup(source->name),
        .id = before ? before->id : ID_NONE,
        .options = source->options,
        .timeouts = resolve_timeouts(&source->timeouts, c->config, DEFAULTS_OF_SERVICES),
        .active = config_service_node(c->config, source),
        .allow = prefix_table_share(source->allow.table),
        .deny = prefix_table_share(source->deny.table),
        .backends = xcalloc(source->backends.count, sizeof(struct backend)),
        .backend_count = source->backends.count,
    };
    for (uint32_t i = 0; i < service->backend_count; i++)
        service->backends[i].options = source->backends.items[i].options;
    if (source->pool != INDEX_NONE) {
        service->pool = &c->snapshot->pools[source->pool];
        c->snapshot->pools[source->pool].has_services = true;
    }
    return (before || take_id(c, IDS_OF_SERVICES, ID_NONE, &service->id)) &&
           identify_backends(c, service, before);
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
