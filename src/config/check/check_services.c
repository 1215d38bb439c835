/* Services and their backends. */
#include <stdlib.h>

#include "weir/policy/schedule.h"

#include "check.h"

bool mode_translates(enum service_mode mode)
{
    return mode == MODE_FULLNAT || mode == MODE_DNAT;
}

/* Ignoring one of these would leave a service without something that its owner counts on. */
static void check_options(struct check *check, const struct config_service *service)
{
    const struct service_options *options = &service->options;
    bool has_tcp = options->protocols & SERVES_TCP;
    const struct {
        const char *key;
        bool set, fits;
        const char *needs;
    } rules[] = {
        {"synproxy", options->synproxy != SYNPROXY_OFF, has_tcp, "protocol: tcp"},
        {"synproxy", options->synproxy != SYNPROXY_OFF, mode_translates(options->mode),
         "mode: fullnat or dnat"},
        {"client-address", options->client_address != CLIENT_ADDRESS_NONE, has_tcp,
         "protocol: tcp"},
        {"client-address", options->client_address != CLIENT_ADDRESS_NONE,
         options->mode == MODE_FULLNAT, "mode: fullnat; in other modes backends see the client"},
        {"active", service->active != INDEX_NONE, options->mode == MODE_DNAT,
         "mode: dnat; in other modes every node is active"},
        {"one-packet", options->one_packet, options->protocols & SERVES_UDP, "protocol: udp"},
        {"reply-via", options->reply_via != REPLY_VIA_ROUTE, mode_translates(options->mode),
         "mode: fullnat or dnat; in other modes replies do not pass through weir"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
        if (rules[i].set && !rules[i].fits)
            refuse(check, AT(service, rules[i].key), "%s needs %s", rules[i].key, rules[i].needs);
    }
    if (options->mode == MODE_FULLNAT && service->pool == INDEX_NONE)
        refuse(check, AT(service, NULL),
               "service %s needs \"pool\" for its source addresses, since its mode is fullnat",
               quote(service->name).text);
}

static bool listens_on(const struct config_service *service, const struct addr *addr)
{
    for (size_t i = 0; i < service->listen.count; i++)
        if (addr_equal(&service->listen.items[i].addr, addr))
            return true;
    return false;
}

bool check_backend_port(struct check *check, const struct config_service *service, uint16_t port,
                        const char *backend, struct spot spot)
{
    if (!mode_translates(service->options.mode) && port &&
        port != listens_only_port(&service->listen))
        return refuse(check, spot, "backend %s: only fullnat and dnat can change the port",
                      backend);
    return true;
}

bool mode_takes_family(const struct config_service *service, enum family family)
{
    const struct service_options *options = &service->options;

    return listens_have_family(&service->listen, family) ||
           (options->mode != MODE_DNAT && options->mode != MODE_DSR);
}

bool check_backend(struct check *check, const struct config_service *service,
                   const struct config_backend *backend)
{
    const struct endpoint *endpoint = &backend->options.endpoint;
    enum family family = addr_family(&endpoint->addr);
    struct spot spot = AT(backend, NULL);

    if (!mode_takes_family(service, family))
        return refuse(check, spot,
                      "backend %s is %s, unlike its service; that needs mode: "
                      "fullnat, ipip or gue",
                      addr_text(&endpoint->addr).text, family_word(family));
    if (listens_on(service, &endpoint->addr))
        return refuse(check, spot, "backend %s is the service's own address",
                      addr_text(&endpoint->addr).text);
    if (addr_is_link_local(&endpoint->addr))
        return refuse(check, spot, "backend %s is link-local, so no route can name its port",
                      addr_text(&endpoint->addr).text);
    return check_backend_port(check, service, endpoint->port, backend_text(endpoint).text, spot);
}

static bool service_has_backend_in(const struct config_service *service, enum family family)
{
    for (size_t i = 0; i < service->backends.count; i++)
        if (addr_family(&service->backends.items[i].options.endpoint.addr) == family)
            return true;
    return false;
}

/* No error, since commands add and remove backends one at a time. */
static void check_backend_families(struct check *check, const struct config_service *service)
{
    if (service->dns_backends.count)
        return;
    for (enum family family = IPV4; service->options.mode == MODE_DNAT && family < FAMILIES;
         family++) {
        if (listens_have_family(&service->listen, family) &&
            listens_have_family(&service->listen, !family) &&
            !service_has_backend_in(service, family) && service_has_backend_in(service, !family))
            warn(
                check, AT(service, "listen"),
                "listen: %s clients will be refused, since no backend is %s and dnat cannot change "
                "the family; add one, or use mode: fullnat",
                family_word(family), family_word(family));
    }
}

static void check_pool_families(struct check *check, const struct config_service *service)
{
    if (service->options.mode != MODE_FULLNAT || service->pool == INDEX_NONE || !check->pools_sound)
        return;

    const struct config_pool *pool = &check->config->pools.items[service->pool];

    for (enum family family = IPV4; family < FAMILIES; family++) {
        if (service_has_backend_in(service, family) && !pool_has_family(pool, family))
            refuse(check, AT(service, "pool"), "pool %s has no %s address for the %s backends",
                   quote(pool->name).text, family_word(family), family_word(family));
    }
}

/* One warning for a service is enough. */
static void check_reach(struct check *check, const struct config_service *service)
{
    for (size_t i = 0; check->ports_sound && check->routes_sound && i < service->backends.count;
         i++) {
        const struct config_backend *backend = &service->backends.items[i];
        const struct addr *addr = &backend->options.endpoint.addr;
        uint32_t hop = prefix_table_find(check->next_hops, addr);

        if (hop == PREFIX_NONE && check->config->kernel_routes.table)
            continue;
        if (hop == PREFIX_NONE || (hop == NEXT_HOP_GATEWAY && service->options.mode == MODE_DSR)) {
            warn(check, AT(backend, NULL), "backend %s is unreachable: it is on no port's subnet%s",
                 addr_text(addr).text,
                 hop == PREFIX_NONE ? ", and no route leads to it" : ", which mode: dsr needs");
            return;
        }
    }
}

static void refuse_repeated_backend(struct check *check, const struct claim *earlier,
                                    const struct claim *later)
{
    refuse(check, later->spot, "duplicate backend %s",
           backend_text(&(struct endpoint){later->key, later->group}).text);
}

void check_service(struct check *check, const struct config_service *service)
{
    uint16_t own_port = listens_only_port(&service->listen);
    struct claims claims = {0};

    if (service->backends.count > SERVICE_BACKENDS_MAX)
        refuse(check, AT(service, "backends"), "more than the limit of %d backends in a service",
               SERVICE_BACKENDS_MAX);
    check_options(check, service);
    check_health(check, service);
    check_backend_families(check, service);
    check_pool_families(check, service);
    check_reach(check, service);
    check_dns_backends(check, service);
    for (size_t i = 0; i < service->backends.count; i++) {
        const struct config_backend *backend = &service->backends.items[i];
        const struct endpoint *endpoint = &backend->options.endpoint;

        check_backend(check, service, backend);
        if (config_backend_is_declared(backend))
            check_backend_health(check, service, backend, endpoint->port);
        *APPEND(claims) = (struct claim){.key = endpoint->addr,
                                         .group = endpoint->port ? endpoint->port : own_port,
                                         .spot = AT(backend, NULL)};
    }
    claims_settle(check, &claims, refuse_repeated_backend);
}

static void claim_listens(const struct config_service *service, uint32_t protocol,
                          struct claims *claims)
{
    for (size_t i = 0;
         protocols_have(service->options.protocols, protocol) && i < service->listen.count; i++) {
        const struct listen *listen = &service->listen.items[i];

        *APPEND(*claims) = (struct claim){.key = listen->addr,
                                          .group = protocol,
                                          .first = listen->ports.first,
                                          .last = listen->ports.last,
                                          .noun = "service",
                                          .name = service->name,
                                          .spot = AT_ITEM(service, "listen", i)};
    }
}

static bool has_several_listeners(const struct claim *claim)
{
    const struct config_service *service =
        (const void *)((const char *)claim->spot.owner - offsetof(struct config_service, place));

    return service->listen.count > 1 || service->options.protocols == (SERVES_TCP | SERVES_UDP);
}

/* Where a service has several, its name does not say which one clashes. */
static void refuse_shared_port(struct check *check, const struct claim *earlier,
                               const struct claim *later)
{
    struct claim named = *earlier;
    uint16_t port = earlier->first > later->first ? earlier->first : later->first;
    char *noun = xasprintf("%s %s of service", protocol_word(earlier->group),
                           endpoint_text(&earlier->key, port).text);

    if (has_several_listeners(earlier) || has_several_listeners(later))
        named.noun = noun;
    refuse_overlap(check, &named, later);
    free(noun);
}

void check_across_services(struct check *check)
{
    struct claims listeners = {0};
    size_t backends = 0, listens = 0;

    for (size_t i = 0; i < check->config->services.count; i++) {
        const struct config_service *service = &check->config->services.items[i];

        if (backends <= BACKENDS_MAX && backends + service->backends.count > BACKENDS_MAX)
            refuse(check, AT(service, "backends"),
                   "more than the limit of %d backends over all services", BACKENDS_MAX);
        backends += service->backends.count;
        listens += service->listen.count;
        if (listens > LISTENS_MAX) {
            refuse(check, AT(service, "listen"),
                   "listen: more than the limit of %d addresses over all services", LISTENS_MAX);
            break;
        }
        claim_listens(service, IPPROTO_TCP, &listeners);
        claim_listens(service, IPPROTO_UDP, &listeners);
    }
    claims_settle(check, &listeners, refuse_shared_port);
    check_dns_backend_count(check);
}
