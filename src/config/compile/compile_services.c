/* Services and their backends. */
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/policy/pool_pairing.h"

#include "compile_private.h"

static bool listens_have(const struct listens *listens, const struct listen *wanted)
{
    for (size_t i = 0; i < listens->count; i++) {
        const struct listen *listen = &listens->items[i];

        if (addr_equal(&listen->addr, &wanted->addr) &&
            listen->ports.first == wanted->ports.first && listen->ports.last == wanted->ports.last)
            return true;
    }
    return false;
}

/* While it keeps one address, revalidation ends the flows of any that it has given up. */
bool service_moved(const struct service *before, const struct service *now)
{
    if (before->options.mode != now->options.mode ||
        !(before->options.protocols & now->options.protocols))
        return true;
    for (size_t i = 0; i < before->listen.count; i++)
        if (listens_have(&now->listen, &before->listen.items[i]))
            return false;
    return true;
}

/* Direct return needs only a backend's MAC, so backends of one family can serve both. */
static bool keeps_families_apart(const struct config_service *service)
{
    bool has_backend[FAMILIES] = {0};

    if (!listens_have_family(&service->listen, IPV4) ||
        !listens_have_family(&service->listen, IPV6))
        return false;
    for (size_t i = 0; i < service->backends.count; i++)
        has_backend[addr_family(&service->backends.items[i].options.endpoint.addr)] = true;
    return service->options.mode == MODE_DNAT ||
           (service->options.mode == MODE_DSR && has_backend[IPV4] && has_backend[IPV6]);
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

static bool is_checked_directly(const struct config_service *service)
{
    for (size_t i = 0; i < service->backends.count; i++)
        if (config_check_of(service, &service->backends.items[i])->target == CHECK_SERVICE)
            return true;
    return false;
}

/* The previous snapshot's table, if it has one for the same addresses. */
static const uint32_t *former_pairing(const struct compilation *c, uint32_t index,
                                      enum family family)
{
    const struct pool *pool = &c->snapshot->pools[index];
    const struct pool *before = index < c->previous->pool_count ? &c->previous->pools[index] : NULL;

    return before && before->address_count[family] == pool->address_count[family] &&
                   !memcmp(before->addresses[family], pool->addresses[family],
                           pool->address_count[family] * sizeof(struct addr))
               ? before->pairing[family]
               : NULL;
}

static void compile_pairing(struct compilation *c, uint32_t index)
{
    struct pool *pool = &c->snapshot->pools[index];

    for (enum family family = IPV4; family < FAMILIES; family++) {
        if (pool->pairing[family] || pool->address_count[family] < 2)
            continue;

        const uint32_t *former = former_pairing(c, index, family);

        pool->pairing[family] = own_block(
            c, former ? xmemdup(former, PAIRING_SLOTS, sizeof(*former))
                      : pool_pairing_build(pool->addresses[family], pool->address_count[family]));
    }
}

static bool compile_service(struct compilation *c, struct service *service,
                            const struct config_service *source)
{
    *service = (struct service){
        .name = own_block(c, xstrdup(source->name)),
        .options = source->options,
        .listen = {own_block(c, xmemdup(source->listen.items, source->listen.count,
                                        sizeof(struct listen))),
                   source->listen.count},
        .by_family = keeps_families_apart(source),
        .timeouts = compile_timeouts(&source->timeouts, c->config, DEFAULTS_OF_SERVICES),
        .active = config_service_node(c->config, source),
        .allow = own_table(c, prefix_table_share(source->allow.table)),
        .deny = own_table(c, prefix_table_share(source->deny.table)),
        .backends = own_block(c, xcalloc(source->backends.count, sizeof(struct backend))),
        .backend_count = source->backends.count,
    };
    for (uint32_t i = 0; i < service->backend_count; i++)
        service->backends[i].options = source->backends.items[i].options;
    service->checked_directly = is_checked_directly(source);
    if (service->checked_directly)
        c->snapshot->direct_checks = &c->compiler->runtime.direct_checks;
    if (source->pool != INDEX_NONE) {
        service->pool = &c->snapshot->pools[source->pool];
        c->snapshot->pools[source->pool].has_services = true;
        if (source->options.mode == MODE_FULLNAT)
            compile_pairing(c, source->pool);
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
