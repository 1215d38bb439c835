/* Carries records over a commit, and keeps a service from being empty while its names are asked. */
#include "dns_records.h"

#include "weir/config/resolved.h"

static const struct config_service *find_service(const struct running *running,
                                                 const struct config *config, const char *name)
{
    const struct service *service = snapshot_service_named(running->snapshot, name);

    return service ? &config->services.items[service - running->snapshot->services] : NULL;
}

struct config_dns_backend *running_find_name(const struct running *running,
                                             const struct config *config, const char *service,
                                             const char *dns)
{
    const struct config_service *found = find_service(running, config, service);

    return found ? config_find_dns_backend(found, dns) : NULL;
}

static void inherit(struct dns_records *records, const struct config_service *before)
{
    for (size_t i = 0; i < before->backends.count && records->count < DNS_RECORDS_MAX; i++) {
        const struct config_backend *backend = &before->backends.items[i];

        if (backend->weight && !backend->drain)
            *APPEND(*records) = (struct dns_record){backend->options.endpoint,
                                                    backend->options.backup + backend->tier,
                                                    backend->weight, .host = HOST_INHERITED};
    }
}

static void carry(struct config_service *service, const struct config_service *before)
{
    bool is_empty = !service->backends.count, has_new_name = false;

    for (size_t i = 0; i < service->dns_backends.count; i++) {
        struct config_dns_backend *name = &service->dns_backends.items[i];
        const struct config_dns_backend *same = config_find_dns_backend(before, name->dns);

        if (same && !name->records.items)
            name->records = dns_records_copy(&same->records);
        is_empty &= !name->records.count;
        has_new_name |= !same;
    }
    if (is_empty && has_new_name)
        inherit(&service->dns_backends.items[0].records, before);
}

void running_carry_records(const struct running *running, struct config *draft)
{
    config_unresolve(draft);
    for (size_t i = 0; i < draft->services.count; i++) {
        struct config_service *service = &draft->services.items[i];
        const struct config_service *before =
            service->dns_backends.count ? find_service(running, running->config, service->name)
                                        : NULL;

        if (before)
            carry(service, before);
    }
    config_resolve(draft);
}
