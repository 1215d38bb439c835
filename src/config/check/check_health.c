/* Health checks: which keys go with which type, and whether a check has somewhere to go. */
#include <string.h>

#include "check.h"

static bool is_http(const struct config_health *health)
{
    return health->type == HEALTH_HTTP || health->type == HEALTH_HTTPS;
}

static bool has_default_exit_status(const struct config_health *health)
{
    return !health->exit_status.count ||
           (health->exit_status.count == 1 && !health->exit_status.items->last);
}

/* Ignoring one of these would pass a backend that its owner means to fail. */
static void check_keys(struct check *check, const struct config_service *service,
                       const struct place *owner, const struct config_health *health)
{
    enum health_type type = health->type;
    bool sends = type == HEALTH_TCP || type == HEALTH_UDP;
    bool has_socket = health_has_port(health) && type != HEALTH_EXEC;
    const struct {
        const char *key;
        bool set, fits;
        const char *needs;
    } rules[] = {
        {"health.send", health->send.size, sends, "type: tcp or udp"},
        {"health.expect", health->expect.size, sends || is_http(health) || type == HEALTH_DNS,
         "type: http, https, tcp, udp or dns"},
        {"health.expect", health->expect.size && type == HEALTH_DNS, health->name,
         "\"name\", the domain name to ask for"},
        {"health.verify", health->verify, type == HEALTH_HTTPS, "type: https"},
        {"health.ca-file", health->ca_file, health->verify, "verify: true"},
        {"health.name", health->name, type == HEALTH_DNS, "type: dns"},
        {"health.record", health->record != QUERY_A, type == HEALTH_DNS, "type: dns"},
        {"health.command", health->command.count, type == HEALTH_EXEC, "type: exec"},
        {"health.user", health->user, type == HEALTH_EXEC, "type: exec"},
        {"health.exit-status", !has_default_exit_status(health), type == HEALTH_EXEC, "type: exec"},
        {"health.target", health->target == CHECK_SERVICE, !mode_translates(service->options.mode),
         "mode: dsr, ipip or gue; in other modes backends do not have the service's address"},
        {"health.target", health->target == CHECK_SERVICE, has_socket,
         "a type that connects: tcp, udp, http, https, dns or smtp"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
        if (rules[i].set && !rules[i].fits)
            refuse(check, ((struct spot){owner, rules[i].key, 0}), "%s needs %s",
                   strchr(rules[i].key, '.') + 1, rules[i].needs);
}

static void check_dns_expect(struct check *check, struct spot spot,
                             const struct config_health *health)
{
    enum family family = health->record == QUERY_A ? IPV4 : IPV6;
    struct addr addr;

    if (health->record == QUERY_TXT)
        return;
    if (health->record != QUERY_A && health->record != QUERY_AAAA)
        refuse(check, spot, "expect needs record: A, AAAA or TXT");
    else if (!addr_parse(health->expect.data, &addr) || addr_family(&addr) != family)
        refuse(check, spot, "expect: %s is not an %s address, which record: %s gives",
               quote(health->expect.data).text, family_word(family), family == IPV4 ? "A" : "AAAA");
}

bool command_names_program(const char *word)
{
    return *word == '/' || (*word && !strchr(word, '/'));
}

static void check_command(struct check *check, struct spot spot, const struct config_health *health)
{
    const char *program = health->command.count ? health->command.items[0] : NULL;

    if (!program)
        refuse(check, spot, "type: exec needs \"command\"");
    else if (!command_names_program(program))
        refuse(check, spot, "command: %s is neither a path that starts with / nor a bare name",
               quote(program).text);
}

/* The kernel would connect to itself. */
static void check_target(struct check *check, struct spot spot,
                         const struct config_service *service)
{
    for (size_t i = 0; i < check->config->ports.count; i++)
        for (size_t j = 0; j < service->listen.count; j++)
            if (port_has_address(&check->config->ports.items[i], &service->listen.items[j].addr))
                refuse(check, spot,
                       "target: %s is port %s's own address, so no check can leave for it",
                       addr_text(&service->listen.items[j].addr).text,
                       quote(check->config->ports.items[i].name).text);
}

static void check_settings(struct check *check, const struct config_service *service,
                           const struct place *owner, const struct config_health *health)
{
    check_keys(check, service, owner, health);
    if (health->type == HEALTH_DNS && health->expect.size)
        check_dns_expect(check, (struct spot){owner, "health.expect", 0}, health);
    if (health->type == HEALTH_EXEC)
        check_command(check,
                      (struct spot){owner, health->command.count ? "health.command" : "health", 0},
                      health);
    if (health->target == CHECK_SERVICE)
        check_target(check, (struct spot){owner, "health.target", 0}, service);
    if (!is_http(health) && health->type != HEALTH_NONE &&
        ((health->host && health->type != HEALTH_SMTP) ||
         (health->path && strcmp(health->path, "/") != 0)))
        warn(check, ((struct spot){owner, "health", 0}),
             "path and host have no effect without type: http or https%s",
             health->type == HEALTH_DNS ? "; a dns check asks for \"name\"" : "");
}

void check_health(struct check *check, const struct config_service *service)
{
    check_settings(check, service, &service->place, &service->health);
}

void check_backend_health(struct check *check, const struct config_service *service,
                          const struct config_backend *backend, bool names_port)
{
    const struct config_health *health = config_check_of(service, backend);
    bool has_port =
        health->port || backend->health_port || names_port || listens_first_named(&service->listen);

    if (backend->health.count)
        check_settings(check, service, &backend->place, health);
    if (!has_port && health_has_port(health) && health->type != HEALTH_EXEC)
        refuse(check, backend->health.count ? AT(backend, "health") : AT(service, "health"),
               "health needs \"port\", since the service takes every port");
    if (backend->health_port && !health_has_port(health))
        warn(check, AT(backend, "health-port"),
             "health-port has no effect, since the backend has %s",
             health->type == HEALTH_PING ? "a ping check" : "no check");
}
