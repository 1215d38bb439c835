/* From a virtual_server to a service. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/words.h"
#include "weir/config/edit.h"
#include "weir/policy/schedule.h"

#include "config/types/scalars.h"
#include "import.h"

enum { FTP_PORT = 21 };

struct method {
    bool known;
    enum service_mode mode;
    uint32_t gue_port;
};

struct conversion {
    struct import *import;
    struct statement *virtual;
    struct config_service service; /* all but its name and address */
    struct inherited inherited;
    struct statement *weight; /* of real servers that have none */
    struct method method;     /* of servers that name none */
};

static void convert_tunnel(struct import *import, struct statement *statement,
                           struct method *method)
{
    for (size_t i = 2; i < statement->words.count && method->known; i++) {
        const char *setting = statement_word(statement, i);

        if (is_one_of(setting, "gue"))
            method->mode = MODE_GUE;
        else if (is_one_of(setting, "port"))
            method->known =
                number_parse(statement_word(statement, ++i), 1, UINT16_MAX, &method->gue_port);
        else if (is_one_of(setting, "csum remcsum"))
            note(import, statement->line, "the tunnel's %s is not carried over", setting);
        else
            method->known = is_one_of(setting, "type ipip nocsum");
    }
    if (method->known && method->mode == MODE_GUE && !method->gue_port && !import->from_ipvsadm) {
        method->mode = MODE_IPIP;
        note(import, statement->line, "without a port keepalived ignores gue, so the mode is ipip");
    }
}

static struct method convert_method(struct import *import, struct statement *statement,
                                    struct method fallback)
{
    static const char *const names[] = {[MODE_FULLNAT] = "FNAT FULLNAT",
                                        [MODE_DNAT] = "NAT",
                                        [MODE_DSR] = "DR",
                                        [MODE_IPIP] = "TUN"};
    struct method method = {0};

    if (!statement)
        return fallback;
    for (size_t mode = 0; mode < ARRAY_SIZE(names); mode++) {
        if (is_one_of(statement_word(statement, 1), names[mode]))
            method = (struct method){.known = true, .mode = mode};
    }
    if (has_word("dr tun", statement_word(statement, 1)))
        note(import, statement->line,
             "%s is carried over, but keepalived knows it only in capitals and ignored it",
             statement_text(statement).text);
    if (method.mode == MODE_IPIP)
        convert_tunnel(import, statement, &method);
    return method;
}

/* The first server decides the service's mode. */
static bool adopt_method(struct conversion *conversion, struct statement *real,
                         struct method method)
{
    struct service_options *options = &conversion->service.options;
    uint32_t gue_port = method.gue_port ? method.gue_port : options->gue_port;

    if (!method.known)
        return import_skip(conversion->import, real,
                           "weir forwards by NAT, FULLNAT, DR, IPIP and GUE, and by nothing else");
    if (conversion->service.backends.count)
        return (method.mode == options->mode && gue_port == options->gue_port) ||
               import_skip(conversion->import, real,
                           "a service has one mode, and its first server has another");
    options->mode = method.mode;
    options->gue_port = gue_port;
    return true;
}

/* ipvsadm joins an address and its port, and keepalived does not. */
static bool convert_endpoint(struct import *import, struct statement *statement,
                             struct endpoint *endpoint)
{
    uint32_t port = 0;
    bool parsed = endpoint_parse(statement_word(statement, 1), endpoint);

    if (parsed && addr_is_loopback(&endpoint->addr))
        return import_skip(
            import, statement,
            is_one_of(statement_word(statement, 0), "sorry_server")
                ? "weir cannot forward to its own machine's loopback address, so clients are "
                  "refused while every server is down"
                : "weir cannot forward to or from its own machine's loopback address");
    if (!parsed || !addr_is_unicast(&endpoint->addr) ||
        (*statement_word(statement, 2) &&
         !number_parse(statement_word(statement, 2), 0, UINT16_MAX, &port)))
        return import_skip(import, statement,
                           statement->spelling
                               ? "it needs a unicast address and a port; save with ipvsadm-save -n"
                               : "it needs a unicast address and a port, both in numbers");
    if (port)
        endpoint->port = port;
    return true;
}

static void convert_weight(struct import *import, struct statement *weight,
                           struct config_backend *backend)
{
    uint32_t large;

    if (!weight || !number_parse(statement_word(weight, 1), UINT16_MAX + 1, UINT32_MAX, &large)) {
        import_carry(import, weight, &backend_type, backend, "weight");
        return;
    }
    backend->weight = UINT16_MAX;
    note(import, weight->line, "%s is lowered to %d, which is the most",
         statement_text(weight).text, UINT16_MAX);
}

static void convert_server(struct conversion *conversion, struct statement *real,
                           struct method method, bool backup)
{
    struct import *import = conversion->import;
    struct config_backend backend = {.place = {real->line, 1}};

    real->used = true;
    record_set_defaults(&backend_type, &backend);
    if (!convert_endpoint(import, real, &backend.options.endpoint) ||
        !adopt_method(conversion, real, method))
        return;
    backend.options.backup = backup;

    struct statement *weight = statement_take(real, "weight");

    convert_weight(import, weight || backup ? weight : conversion->weight, &backend);
    import_carry(import, statement_take(real, "uthreshold"), &backend_type, &backend,
                 "max-connections");
    if (!backup)
        convert_health(import, real, conversion->inherited, method.mode, &backend);
    *APPEND(conversion->service.backends) = backend;
}

static void convert_servers(struct conversion *conversion)
{
    struct import *import = conversion->import;
    const struct statement *virtual = conversion->virtual;
    struct statement *sorry = statement_take(virtual, "sorry_server");

    /* weir leaves connections on a backup when the others return. */
    statement_take(virtual, "sorry_server_inhibit");
    if (!import->from_ipvsadm) {
        conversion->weight = statement_take(virtual, "weight");
        if (!has_child(virtual, "real_server"))
            note(import, virtual->line,
                 "keepalived ignores a virtual_server without a real_server, but weir will answer "
                 "on its address");
    }
    conversion->service.options.mode = conversion->method.mode;
    for (size_t i = 0; i < virtual->children.count && !import->refusal.cause; i++) {
        struct statement *real = virtual->children.items[i];

        if (is_one_of(statement_word(real, 0), "real_server"))
            convert_server(
                conversion, real,
                convert_method(import, statement_take(real, "lvs_method"), conversion->method),
                false);
    }
    if (sorry)
        convert_server(conversion, sorry,
                       convert_method(import, statement_take(virtual, "sorry_server_lvs_method"),
                                      conversion->method),
                       true);
    share_health(&conversion->service);
    convert_quorum(import, virtual, &conversion->service);
}

/* Gives the statement if it turns something on that fits the service. */
static struct statement *take_switch(struct conversion *conversion, const char *keywords, bool fits,
                                     const char *why_not)
{
    struct statement *statement = statement_take(conversion->virtual, keywords);

    if (!import_switch(conversion->import, statement))
        return NULL;
    return fits || import_skip(conversion->import, statement, why_not) ? statement : NULL;
}

static void convert_client_address(struct conversion *conversion)
{
    struct service_options *options = &conversion->service.options;
    bool fits = options->protocols == SERVES_TCP && options->mode == MODE_FULLNAT;
    struct statement *proxy = statement_take(conversion->virtual, "proxy_protocol");

    /* The forks send TOA unless told otherwise, so their backends count on it. */
    if (fits)
        options->client_address = CLIENT_ADDRESS_TOA;
    else if (options->mode == MODE_FULLNAT)
        note(conversion->import, conversion->virtual->line,
             "weir sends no UOA, so UDP servers will not learn the client's address");
    if (!proxy || is_one_of(statement_word(proxy, 1), "disable off false no 0"))
        return;
    if (!fits) {
        import_skip(conversion->import, proxy, "it needs TCP and FULLNAT");
        return;
    }
    if (is_one_of(statement_word(proxy, 1), "v1 v1-insecure"))
        options->client_address = CLIENT_ADDRESS_PROXY_V1;
    else if (is_one_of(statement_word(proxy, 1), "v2 v2-insecure"))
        options->client_address = CLIENT_ADDRESS_PROXY_V2;
    if (!is_one_of(statement_word(proxy, 1), "v1 v2"))
        note(conversion->import, proxy->line,
             "%s is not carried over in full: weir sends v1 or v2, and never a client's own header",
             statement_text(proxy).text);
}

static void convert_switches(struct conversion *conversion)
{
    struct config_service *service = &conversion->service;
    struct service_options *options = &service->options;
    struct statement *timeout =
        statement_take(conversion->virtual, "establish_timeout est_timeout");
    bool is_tcp = options->protocols == SERVES_TCP;

    options->one_packet = take_switch(conversion, "ops", !is_tcp, "it needs UDP") != NULL;
    if (take_switch(conversion, "syn_proxy", is_tcp && mode_translates(options->mode),
                    "it needs TCP, and NAT or FULLNAT"))
        options->synproxy = SYNPROXY_ALWAYS;
    import_duration(conversion->import, timeout, statement_word(timeout, 1), TIMEOUT_MAX_MS,
                    &service->timeouts.ms[is_tcp ? TIMEOUT_TCP_ESTABLISHED : TIMEOUT_UDP]);
    /* DPVS then ends the connections of a server with weight 0. */
    if (take_switch(conversion, "expire_quiescent_conn", config_has_checks(service),
                    "the service has no health check"))
        reset_when_down(service);
    convert_client_address(conversion);
}

/* Where IPVS ignores a server's port, keepalived still checks that port. */
static void settle_ports(const struct conversion *conversion, struct config_service *service)
{
    bool direct = !mode_translates(service->options.mode);
    uint16_t port = listens_only_port(&service->listen);

    if (!direct && (listens_first_named(&service->listen) || service->options.mode != MODE_DNAT))
        return;
    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[i];
        uint16_t own = backend->options.endpoint.port;

        if (!own || own == port)
            continue;
        keep_check_port(service, backend);
        backend->options.endpoint.port = 0;
        note(conversion->import, backend->place.line,
             "port %u is not carried over: %s keep the port that the client chose", own,
             direct ? "DR and tunnels" : "IPVS's services on port 0");
    }
    share_check_port(service);
}

static void check_granularity(struct import *import, const struct statement *origin,
                              const struct persistence *persistence, enum family family)
{
    if (family == IPV4 ? persistence->prefix[IPV6] < 128 : persistence->prefix[IPV4] < 32)
        note(import, origin->line,
             "its granularity of persistence has no effect: IPv4 takes a netmask, and IPv6 a "
             "length");
}

/* `stem` is a group's name or an address, and `last` a word to add to it, or empty. */
static char *service_name(const struct conversion *conversion, const char *stem, const char *last)
{
    const char *protocol = conversion->service.options.protocols == SERVES_TCP ? "tcp" : "udp";
    char *wanted = xasprintf("%s-%s%s%s", protocol, stem, *last ? "-" : "", last), *name = NULL;

    if (!value_parse(NULL, &name_type, wanted, &name, &(struct error){0})) {
        free(name);
        name = xasprintf("%s-line-%u%s%s", protocol, conversion->virtual->line, *last ? "-" : "",
                         last);
    }
    free(wanted);
    return name;
}

static void note_lost_features(struct import *import, const struct statement *virtual,
                               const struct config_service *service)
{
    bool has_ftp = false;

    if (!listens_have_family(&service->listen, IPV4) ||
        !listens_have_family(&service->listen, IPV6))
        check_granularity(import, virtual, &service->options.persistence,
                          addr_family(&service->listen.items->addr));
    for (size_t i = 0; i < service->listen.count; i++)
        has_ftp |= service->listen.items[i].ports.first == FTP_PORT;
    if (has_ftp && service->options.protocols == SERVES_TCP)
        note(import, virtual->line,
             "weir does not follow FTP's data connections as IPVS does: add the passive ports to "
             "the service's listen, with persistence and no port on its backends");
}

/* Takes over the name and the list, whose entries all have one port, or all have every port. */
static void add_service(struct conversion *conversion, char *name, struct listens listens)
{
    struct import *import = conversion->import;
    uint32_t line = conversion->virtual->line;

    import->backend_count += conversion->service.backends.count;
    import->listen_count += listens.count;
    if (!import_within(import, line, import->config->services.count + 1, SERVICES_MAX,
                       "services") ||
        !import_within(import, line, import->listen_count, LISTENS_MAX,
                       "addresses over all services") ||
        !import_within(import, line, conversion->service.backends.count, SERVICE_BACKENDS_MAX,
                       "backends in a service") ||
        !import_within(import, line, import->backend_count, BACKENDS_MAX,
                       "backends over all services") ||
        !import_spend(import, conversion->virtual,
                      conversion->service.allow.count + conversion->service.deny.count)) {
        free(name);
        free(listens.items);
        return;
    }

    struct config_service *service = APPEND(import->config->services);

    *service = conversion->service;
    value_retain(&service_type, service);
    service->name = name;
    service->place = (struct place){line, 1};
    service->listen = listens;
    note_lost_features(import, conversion->virtual, service);
    settle_ports(conversion, service);
}

static struct listen listen_at(struct addr addr, uint16_t port)
{
    return (struct listen){addr, {port ? port : 1, port ? port : UINT16_MAX}};
}

static void add_lone_service(struct conversion *conversion, struct endpoint endpoint)
{
    struct listens listens = {0};
    struct text port = {""};

    if (endpoint.port)
        snprintf(port.text, sizeof(port.text), "%u", endpoint.port);
    *APPEND(listens) = listen_at(endpoint.addr, endpoint.port);
    add_service(conversion, service_name(conversion, addr_text(&endpoint.addr).text, port.text),
                listens);
}

/* `lists` has those on one port, and then those on every port. */
static void add_group_member(struct import *import, struct statement *member,
                             struct listens lists[2])
{
    struct address_range range;
    uint32_t port = 0;

    if (is_one_of(statement_word(member, 0), "fwmark"))
        import_skip(import, member,
                    "weir has no firewall marks; in its place, list the addresses and ports that "
                    "your rules mark, one \"ADDRESS PORT\" to a line, and import again");
    else if (*statement_word(member, 1) &&
             !number_parse(statement_word(member, 1), 0, UINT16_MAX, &port))
        import_skip(import, member, "its port is not a number up to 65535");
    else if (convert_range(import, member, statement_word(member, 0), &range) &&
             import_within(import, member->line, lists[!port].count + range.count,
                           SERVICE_LISTENS_MAX, "addresses in a service"))
        for (uint32_t i = 0; i < range.count; i++)
            *APPEND(lists[!port]) = listen_at(addr_add(&range.first, i), port);
}

/* Members on every port are a service apart, since IPVS ignores the servers' ports for them. */
static void add_group(struct conversion *conversion, const struct statement *group)
{
    const char *name = statement_word(group, 1);
    struct listens lists[2] = {0};

    for (size_t i = 0; i < group->children.count && !conversion->import->refusal.cause; i++)
        add_group_member(conversion->import, group->children.items[i], lists);
    if (lists[0].count)
        add_service(conversion, service_name(conversion, name, ""), lists[0]);
    if (lists[1].count)
        add_service(conversion, service_name(conversion, name, "any-port"), lists[1]);
}

/* Gives either the group or the endpoint that the virtual server listens on. */
static bool find_addresses(struct import *import, struct statement *virtual,
                           struct statement **group, struct endpoint *endpoint)
{
    if (is_one_of(statement_word(virtual, 1), "fwmark"))
        return import_skip(import, virtual,
                           "weir's services listen on an address, or on several, as in \"listen: "
                           "[192.0.2.1:80, 192.0.2.1:443]\"; put those that your rules mark in a "
                           "virtual_server_group, name that here, and import again");
    if (is_one_of(statement_word(virtual, 1), "match"))
        return import_skip(import, virtual, "weir's services listen on an address");
    if (!is_one_of(statement_word(virtual, 1), "group"))
        return convert_endpoint(import, virtual, endpoint);
    *group = named_statement(import, "virtual_server_group", statement_word(virtual, 2));
    if (!*group)
        return import_skip(import, virtual, "no such group is defined");
    (*group)->used = true;
    return import_spend(import, virtual, (*group)->children.count);
}

static bool has_member_on_every_port(const struct statement *group)
{
    for (size_t i = 0; i < group->children.count; i++) {
        const char *port = statement_word(group->children.items[i], 1);

        if (!port[strspn(port, "0")])
            return true;
    }
    return false;
}

static bool convert_settings(struct conversion *conversion, bool every_port)
{
    struct import *import = conversion->import;
    struct statement *virtual = conversion->virtual;
    const struct statement *protocol = statement_take(virtual, "protocol");

    conversion->inherited = inherit_from_virtual(import, virtual);
    conversion->method = convert_method(import, statement_take(virtual, "lb_kind lvs_method"),
                                        (struct method){.known = true, .mode = MODE_DNAT});
    if (!conversion->method.known)
        return import_skip(import, virtual, "weir has no such forwarding method for services");
    if (protocol && !is_one_of(statement_word(protocol, 1), "tcp udp"))
        return import_skip(import, virtual, "weir's services are TCP or UDP");
    if (!protocol)
        note(import, virtual->line,
             "it has no protocol, so it is UDP, as keepalived makes it; if TCP was meant, add "
             "\"protocol TCP\"");
    if (!is_one_of(statement_word(protocol, 1), "tcp"))
        conversion->service.options.protocols = SERVES_UDP;
    convert_servers(conversion);
    convert_scheduler(import, virtual, &conversion->service);
    convert_persistence(import, virtual, every_port, &conversion->service.options.persistence);
    convert_switches(conversion);
    convert_address_groups(import, virtual, &conversion->service);
    return true;
}

void convert_virtual_server(struct import *import, struct statement *virtual)
{
    struct conversion conversion = {.import = import, .virtual = virtual};
    struct statement *group = NULL;
    struct endpoint endpoint = {0};

    virtual->used = true;
    record_set_defaults(&service_type, &conversion.service);
    if (find_addresses(import, virtual, &group, &endpoint) &&
        convert_settings(&conversion, group ? has_member_on_every_port(group) : !endpoint.port)) {
        if (group)
            add_group(&conversion, group);
        else
            add_lone_service(&conversion, endpoint);
    }
    value_release(&service_type, &conversion.service);
}
