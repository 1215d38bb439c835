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

size_t snapshot_backend_count(const struct snapshot *snapshot)
{
    size_t count = 0;

    for (uint32_t i = 0; i < snapshot->service_count; i++)
        count += snapshot->services[i].backend_count;
    return count;
}

/* A service that has moved gives its backends new ids, to tell their old flows from new ones. */
static bool assign_ids(struct compilation *c, struct service *service)
{
    const struct service *before = snapshot_service_named(c->previous, service->name);
    bool moved = before && service_moved(before, service);
    bool ok =
        compile_assign_id(c, key_of_name(service->name, KEY_SERVICE), ID_NONE, false, &service->id);

    for (uint32_t i = 0; ok && i < service->backend_count; i++) {
        struct backend *backend = &service->backends[i];

        ok = compile_assign_id(c, key_of_backend(service->name, &backend->options.endpoint),
                               service->id, moved, &backend->id);
    }
    return ok;
}

static bool compile_service(struct compilation *c, struct service *service,
                            const struct config_service *source)
{
    *service = (struct service){
        .name = own_block(c, xstrdup(source->name)),
        .options = source->options,
        .timeouts = compile_timeouts(&source->timeouts, c->config, DEFAULTS_OF_SERVICES),
        .active = config_service_node(c->config, source),
        .allow = own_table(c, prefix_table_share(source->allow.table)),
        .deny = own_table(c, prefix_table_share(source->deny.table)),
        .backends = own_block(c, xcalloc(source->backends.count, sizeof(struct backend))),
        .backend_count = source->backends.count,
    };
    for (uint32_t i = 0; i < service->backend_count; i++)
        service->backends[i].options = source->backends.items[i].options;
    if (source->pool != INDEX_NONE) {
        service->pool = &c->snapshot->pools[source->pool];
        c->snapshot->pools[source->pool].has_services = true;
    }
    return assign_ids(c, service);
}

bool compile_services(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;

    snapshot->service_count = c->config->services.count;
    snapshot->services = own_block(c, xcalloc(snapshot->service_count, sizeof(struct service)));
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        if (!compile_service(c, &snapshot->services[i], &c->config->services.items[i]))
            return false;
    return true;
}
