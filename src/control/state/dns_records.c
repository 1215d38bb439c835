/* Carries records over a commit, and keeps a service from being empty while its names are asked. */
#include "dns_records.h"

#include <glib.h>

#include "weir/config/resolved.h"

struct succession {
    const struct running *running;
    const struct config *before;
    GHashTable *services_before, *services_now; /* by name */
};

/* Of a service's new names, the first of each kind. Either may be NULL. */
struct heirs {
    struct dns_records *primary, *backup;
};

static GHashTable *index_services(const struct config *config)
{
    GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);

    for (size_t i = 0; i < config->services.count; i++)
        g_hash_table_insert(index, config->services.items[i].name, &config->services.items[i]);
    return index;
}

static bool shares_clients(const struct config_service *a, const struct config_service *b)
{
    for (size_t i = 0; a->options.protocols & b->options.protocols && i < a->listen.count; i++)
        for (size_t j = 0; j < b->listen.count; j++)
            if (addr_equal(&a->listen.items[i].addr, &b->listen.items[j].addr) &&
                a->listen.items[i].ports.first == b->listen.items[j].ports.first)
                return true;
    return false;
}

/* The service of that name, or else one that has gone and listened where it does. Or NULL. */
static const struct config_service *predecessor(const struct succession *succession,
                                                const struct config_service *service)
{
    const struct config_service *old =
        g_hash_table_lookup(succession->services_before, service->name);

    for (size_t i = 0; !old && i < succession->before->services.count; i++) {
        const struct config_service *other = &succession->before->services.items[i];

        if (!g_hash_table_contains(succession->services_now, other->name) &&
            shares_clients(other, service))
            old = other;
    }
    return old;
}

/* The last good answer belongs to the name, whichever service had asked for it. */
static void borrow_answer(const struct config *before, struct config_dns_backend *name)
{
    for (size_t i = 0; !name->records.count && i < before->services.count; i++) {
        const struct config_dns_backend *same =
            config_find_dns_backend(&before->services.items[i], name->dns);

        for (size_t j = 0; same && j < same->records.count; j++)
            if (same->records.items[j].host != HOST_INHERITED && !same->records.items[j].left_ms)
                *APPEND(name->records) = same->records.items[j];
    }
}

static bool can_serve(const struct config_backend *backend)
{
    return backend->weight && !backend->drain;
}

static bool has_primary(const struct running *running, const struct config_service *service)
{
    for (size_t i = 0; i < service->backends.count; i++) {
        const struct config_backend *backend = &service->backends.items[i];
        uint32_t id =
            snapshot_backend_id(running->snapshot, service->name, &backend->options.endpoint);

        if (can_serve(backend) && !backend->options.backup &&
            (id == ID_NONE || !running->runtime->backends[id].drained))
            return true;
    }
    for (size_t i = 0; i < service->dns_backends.count; i++) {
        const struct config_dns_backend *name = &service->dns_backends.items[i];

        if (name->records.count && can_serve(&name->settings) && !name->settings.options.backup)
            return true;
    }
    return false;
}

static bool lists(const struct config_service *service, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < service->backends.count; i++) {
        const struct endpoint *listed = &service->backends.items[i].options.endpoint;

        if (listed->port == endpoint->port && addr_equal(&listed->addr, &endpoint->addr))
            return true;
    }
    return false;
}

static void bequeath(const struct config_service *service, struct dns_records *heir,
                     struct dns_record record)
{
    record.host = HOST_INHERITED;
    if (heir && heir->count < DNS_RECORDS_MAX && !lists(service, &record.endpoint))
        *APPEND(*heir) = record;
}

/*
 * A name that has gone passes its addresses to a new one of its kind. Listed backends were taken
 * away one by one, so they stay only if nothing else would serve.
 */
static void inherit(struct config_service *service, const struct config_service *old,
                    struct heirs heirs, bool is_bare)
{
    if (is_bare && !heirs.primary)
        heirs.primary = heirs.backup;
    for (size_t i = 0; i < old->dns_backends.count; i++) {
        const struct config_dns_backend *name = &old->dns_backends.items[i];

        if (config_find_dns_backend(service, name->dns) || !can_serve(&name->settings))
            continue;
        for (size_t j = 0; j < name->records.count; j++)
            bequeath(service, name->settings.options.backup ? heirs.backup : heirs.primary,
                     name->records.items[j]);
    }
    for (size_t i = 0; is_bare && i < old->backends.count; i++) {
        const struct config_backend *backend = &old->backends.items[i];

        if (config_backend_is_declared(backend) && can_serve(backend))
            bequeath(service, heirs.primary,
                     (struct dns_record){backend->options.endpoint, backend->options.backup,
                                         .weight = backend->weight});
    }
}

static void carry(const struct succession *succession, struct config_service *service)
{
    const struct config_service *old = predecessor(succession, service);
    struct heirs heirs = {0};

    for (size_t i = 0; i < service->dns_backends.count; i++) {
        struct config_dns_backend *name = &service->dns_backends.items[i];
        const struct config_dns_backend *same =
            old ? config_find_dns_backend(old, name->dns) : NULL;
        struct dns_records **heir = name->settings.options.backup ? &heirs.backup : &heirs.primary;

        if (name->records.items)
            continue;
        if (same) {
            name->records = dns_records_copy(&same->records);
            continue;
        }
        borrow_answer(succession->before, name);
        *heir = *heir ? *heir : &name->records;
    }
    if (old && (heirs.primary || heirs.backup))
        inherit(service, old, heirs, !has_primary(succession->running, service));
}

void dns_records_carry(const struct running *running, const struct config *before,
                       struct config *draft)
{
    struct succession succession = {running, before, index_services(before), index_services(draft)};

    config_unresolve(draft);
    for (size_t i = 0; i < draft->services.count; i++)
        if (draft->services.items[i].dns_backends.count)
            carry(&succession, &draft->services.items[i]);
    config_resolve(draft);
    g_hash_table_destroy(succession.services_before);
    g_hash_table_destroy(succession.services_now);
}
