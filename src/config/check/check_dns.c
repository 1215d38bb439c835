/* Backends from DNS: their names, and which addresses a service can take from them. */
#include <string.h>

#include "weir/config/resolved.h"

#include "check.h"

bool config_takes_family(const struct config *config, const struct config_service *service,
                         enum family family)
{
    return mode_takes_family(service, family) &&
           (service->options.mode != MODE_FULLNAT ||
            pool_has_family(&config->pools.items[service->pool], family));
}

bool config_takes_backend(const struct config *config, const struct config_service *service,
                          const struct endpoint *endpoint)
{
    struct report report = {0};
    struct check check = {.config = (struct config *)config, .report = &report};

    if (!addr_is_unicast(&endpoint->addr) ||
        !config_takes_family(config, service, addr_family(&endpoint->addr)))
        return false;
    check_backend(&check, service, &(struct config_backend){.options.endpoint = *endpoint});
    return report_to_error(&report, &(struct error){0});
}

void check_dns_backends(struct check *check, const struct config_service *service)
{
    const struct config_dns_backend *backends = service->dns_backends.items;
    struct dns_name name;

    for (size_t i = 0; i < service->dns_backends.count && i < DNS_BACKENDS_MAX; i++) {
        struct spot spot = AT(&backends[i].settings, NULL);

        dns_name_parse(backends[i].dns, &name);
        if (!name.is_srv)
            check_backend_port(check, service, name.port, backends[i].dns, spot);
        check_backend_health(check, service, &backends[i].settings, name.is_srv || name.port);
        for (size_t j = 0; j < i; j++) {
            if (!strcmp(backends[i].dns, backends[j].dns)) {
                refuse(check, spot, "duplicate backend %s", backends[i].dns);
                break;
            }
        }
    }
}

void check_dns_backend_count(struct check *check)
{
    size_t count = 0;

    for (size_t i = 0; i < check->config->services.count && count <= DNS_BACKENDS_MAX; i++) {
        const struct config_service *service = &check->config->services.items[i];

        count += service->dns_backends.count;
        if (count > DNS_BACKENDS_MAX)
            refuse(check, AT(service, "backends"),
                   "more than the limit of %d names in DNS over all services", DNS_BACKENDS_MAX);
    }
}
