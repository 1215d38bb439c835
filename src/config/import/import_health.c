/* From keepalived's checkers to a health check: which one, when, and what follows a failure. */
#include <stdlib.h>
#include <sys/param.h>

#include "weir/config/edit.h"

#include "config/types/scalars.h"
#include "import.h"

/* keepalived's defaults, and weir's limits. */
enum { INTERVAL_MS = 60000, TIMEOUT_MS = 5000 };
enum { INTERVAL_MIN_MS = 10, DURATION_MAX_MS = 3600000, RETRY_MAX = 999 };

/* The most thorough come first. */
static const struct checker_kind {
    const char *keyword;
    enum health_type type;
    const char *needs;     /* a setting without which it is not carried over */
    const char *retry_key; /* its spellings */
    uint32_t retries;
    uint32_t retry_delay_ms; /* 0: delay_loop */
    void (*convert_probe)(struct import *, const struct statement *, struct config_health *);
} kinds[] = {
    {"HTTP_GET", HEALTH_HTTP, "url", "retry nb_get_retry", 1, 3000, convert_http_probe},
    {"SSL_GET", HEALTH_HTTPS, "url", "retry nb_get_retry", 1, 3000, convert_http_probe},
    {"UDP_CHECK", HEALTH_UDP, "require_reply", "retry", 1, 1000, convert_udp_probe},
    {"DNS_CHECK", HEALTH_DNS, NULL, "retry", 3, 0, convert_dns_probe},
    {"SMTP_CHECK", HEALTH_SMTP, NULL, "retry", 1, 1000, convert_smtp_probe},
    {"MISC_CHECK", HEALTH_EXEC, "misc_path", "retry", 0, 1000, NULL},
    {"TCP_CHECK", HEALTH_TCP, NULL, "retry nb_sock_retry", 1, 1000, NULL},
    {"PING_CHECK", HEALTH_PING, NULL, "retry", 1, 1000, NULL},
};

static struct statement *either(struct statement *first, struct statement *second)
{
    return first ? first : second;
}

static struct inherited inherit(struct inherited outer, const struct statement *block,
                                struct statement *retry)
{
    outer.interval = either(statement_take(block, "delay_loop"), outer.interval);
    outer.timeout = either(statement_take(block, "connect_timeout"), outer.timeout);
    outer.retry = either(retry, outer.retry);
    outer.retry_delay = either(statement_take(block, "delay_before_retry"), outer.retry_delay);
    outer.host = either(statement_take(block, "virtualhost"), outer.host);
    return outer;
}

/* Below a virtual server, such a keyword may say on or off. */
static bool flag_or(struct import *import, const struct statement *block, const char *keyword,
                    bool outer)
{
    struct statement *statement = statement_take(block, keyword);
    bool on = true;

    if (!*statement_word(statement, 1) || flag_parse(statement_word(statement, 1), &on))
        return statement ? on : outer;
    import_skip(import, statement, "it is neither on nor off");
    return outer;
}

static enum health_initial initial_or(struct import *import, const struct statement *block,
                                      enum health_initial outer)
{
    return flag_or(import, block, "alpha", outer == INITIAL_DOWN) ? INITIAL_DOWN : INITIAL_UNKNOWN;
}

static struct inherited inherit_from_server(struct import *import, struct inherited outer,
                                            const struct statement *server)
{
    struct statement *retry = statement_take(server, "retry");

    if (is_one_of(statement_word(retry, 1), "0")) {
        import_skip(import, retry, "keepalived ignores it too, unless it is inside a checker");
        retry = NULL;
    }
    return inherit(outer, server, retry);
}

/* keepalived removes a failed server, unless it is told to give it weight 0. */
struct inherited inherit_from_virtual(struct import *import, const struct statement *virtual)
{
    bool inhibits = import_switch(import, statement_take(virtual, "inhibit_on_failure"));
    bool waits = import_switch(import, statement_take(virtual, "alpha"));

    return inherit_from_server(
        import,
        (struct inherited){.on_down = inhibits ? ON_DOWN_KEEP : ON_DOWN_RESET,
                           .initial = waits ? INITIAL_DOWN : INITIAL_UNKNOWN,
                           .virtual = virtual,
                           .virtual_interval = statement_take(virtual, "delay_loop")},
        virtual);
}

static struct inherited inherit_from_real(struct import *import, struct inherited outer,
                                          const struct statement *real)
{
    bool inhibits = flag_or(import, real, "inhibit_on_failure", outer.on_down == ON_DOWN_KEEP);

    outer.on_down = inhibits ? ON_DOWN_KEEP : ON_DOWN_RESET;
    outer.initial = initial_or(import, real, outer.initial);
    return inherit_from_server(import, outer, real);
}

static uint32_t timer_or(struct import *import, struct statement *timer, uint32_t min_ms,
                         uint32_t fallback_ms)
{
    uint32_t ms;

    if (!import_duration(import, timer, statement_word(timer, 1), DURATION_MAX_MS, &ms))
        return fallback_ms;
    if (ms || !min_ms)
        return MAX(ms, min_ms);
    import_skip(import, timer, "it must be more than 0");
    return fallback_ms;
}

/*
 * keepalived waits one time between passes and another before a retry, and weir has one interval.
 * It gets the interval and the most retries with which it is no slower to notice a death, whether
 * the server refuses or stays silent.
 */
static void convert_timing(struct import *import, const struct checker_kind *kind,
                           struct inherited settings, struct config_health *health)
{
    uint32_t loop = timer_or(import, settings.interval, INTERVAL_MIN_MS, INTERVAL_MS);
    uint32_t timeout =
        timer_or(import, settings.timeout, 1, kind->type == HEALTH_EXEC ? INTERVAL_MS : TIMEOUT_MS);
    uint64_t delay = timer_or(import, settings.retry_delay, 0,
                              kind->retry_delay_ms ? kind->retry_delay_ms : loop);
    uint32_t retries = kind->retries;

    if (settings.retry && !number_parse(statement_word(settings.retry, 1), 0, RETRY_MAX, &retries))
        import_skip(import, settings.retry, "it is not a number from 0 to 999");

    uint64_t mean = (loop + retries * delay) / (retries + 1);
    uint32_t interval = MAX(MIN(loop, mean), INTERVAL_MIN_MS);
    uint64_t if_refused = retries * delay / interval;
    uint64_t if_silent = retries * (delay + timeout) / MAX(interval, timeout);
    uint64_t affordable = MIN(if_refused, if_silent);

    health->interval_ms = interval;
    health->timeout_ms = timeout;
    health->fall = 1 + MIN(MAX(retries, affordable), RETRY_MAX);
    health->rise = 1;
}

static bool names_address(const struct statement *statement, const struct addr *wanted)
{
    struct addr addr;

    return addr_parse(statement_word(statement, 1), &addr) && addr_equal(&addr, wanted);
}

/* With a firewall mark and rules for it, that is how keepalived checks by way of a tunnel. */
static bool aims_at_service(const struct statement *checker, const struct statement *address,
                            const struct statement *virtual)
{
    struct addr service;

    return has_child(checker, "fwmark") && addr_parse(statement_word(virtual, 1), &service) &&
           names_address(address, &service);
}

/* `direct` is the virtual server, if its mode is one of direct return. */
static void convert_target(struct import *import, const struct statement *checker,
                           const struct statement *direct, const struct endpoint *server,
                           struct config_health *health)
{
    struct statement *address = statement_take(checker, "connect_ip");

    if (direct && health_has_port(health) && aims_at_service(checker, address, direct)) {
        health->target = CHECK_SERVICE;
        statement_take(checker, "fwmark");
    } else if (address && !names_address(address, &server->addr)) {
        import_skip(import, address, "weir will check the server's own address instead");
    }
    if (health_has_port(health))
        import_carry(import, statement_take(checker, "connect_port"), &health_type, health, "port");
    if (health->port == server->port)
        health->port = 0;
}

/* SMTP_CHECK's older form has a block for each address. This gives the server's own, or NULL. */
static struct statement *take_host_block(const struct statement *checker, const struct addr *server)
{
    for (size_t i = 0; i < checker->children.count; i++) {
        struct statement *host = checker->children.items[i];

        if (is_one_of(statement_word(host, 0), "host") &&
            (!has_child(host, "connect_ip") ||
             names_address(statement_take(host, "connect_ip"), server))) {
            host->used = true;
            return host;
        }
    }
    return NULL;
}

/* A group's members mostly do. */
static bool names_port(const struct statement *virtual)
{
    struct endpoint endpoint;

    return !endpoint_parse(statement_word(virtual, 1), &endpoint) || endpoint.port ||
           number_parse(statement_word(virtual, 2), 1, UINT16_MAX, &(uint32_t){0});
}

static bool convert_checker(struct import *import, const struct checker_kind *kind,
                            struct statement *checker, struct inherited outer,
                            enum service_mode mode, const struct endpoint *server,
                            struct config_health *health)
{
    struct inherited settings = inherit(outer, checker, statement_take(checker, kind->retry_key));
    const struct statement *host =
        kind->type == HEALTH_SMTP ? take_host_block(checker, &server->addr) : NULL;

    checker->used = true;
    health->type = kind->type;
    health->on_down = settings.on_down;
    health->initial = initial_or(import, checker, settings.initial);
    if (host)
        settings.timeout = either(statement_take(host, "connect_timeout"), settings.timeout);
    if (kind->type == HEALTH_EXEC) {
        struct statement *limit = statement_take(checker, "misc_timeout");

        /* Without a limit of its own, a script has the virtual server's delay_loop. */
        settings.timeout =
            limit && !is_one_of(statement_word(limit, 1), "0") ? limit : outer.virtual_interval;
    }
    convert_timing(import, kind, settings, health);
    if (kind->type == HEALTH_EXEC)
        return convert_command(import, checker, &server->addr, health);
    convert_target(import, host ? host : checker, mode_translates(mode) ? NULL : outer.virtual,
                   server, health);
    if (kind->convert_probe == convert_http_probe)
        import_carry(import, settings.host, &health_type, health, "host");
    if (kind->convert_probe)
        kind->convert_probe(import, checker, health);
    return health->port || server->port || !health_has_port(health) || names_port(outer.virtual);
}

static bool is_of_kind(const struct statement *checker, const struct checker_kind *kind)
{
    return is_one_of(statement_word(checker, 0), kind->keyword) &&
           (!kind->needs || has_child(checker, kind->needs));
}

/* NULL if the statement is no checker. */
static const char *why_lost(const struct statement *statement)
{
    const char *keyword = statement_word(statement, 0);

    if (is_one_of(keyword, "FILE_CHECK BFD_CHECK"))
        return "weir has no such check";
    for (const struct checker_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        if (!is_one_of(keyword, kind->keyword))
            continue;
        if (statement->used)
            return kind->type == HEALTH_EXEC ? "weir cannot run its command"
                                             : "no line gives it a port";
        if (is_of_kind(statement, kind))
            return "a server has one health check";
        return kind->type == HEALTH_UDP    ? "weir's UDP check needs a reply"
               : kind->type == HEALTH_EXEC ? "without a misc_path keepalived ignores it too"
                                           : "without a url keepalived ignores it too";
    }
    return NULL;
}

static void note_lost_checkers(struct import *import, const struct statement *real,
                               const struct statement *kept)
{
    for (size_t i = 0; i < real->children.count; i++) {
        struct statement *checker = real->children.items[i];
        const char *cause = checker == kept ? NULL : why_lost(checker);

        if (!cause)
            continue;

        char *why = xasprintf("%s, so %s", cause,
                              kept ? "its other check alone decides whether it is up"
                                   : "weir has no health check, and sends clients to this server "
                                     "even when it is dead; add \"health\"");

        import_skip(import, checker, why);
        free(why);
    }
}

void convert_health(struct import *import, const struct statement *real, struct inherited inherited,
                    enum service_mode mode, struct config_backend *backend)
{
    struct inherited settings = inherit_from_real(import, inherited, real);
    const struct statement *kept = NULL;

    for (const struct checker_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        for (size_t i = 0; !kept && i < real->children.count; i++) {
            struct statement *checker = real->children.items[i];
            struct config_health health = {0};

            if (!is_of_kind(checker, kind))
                continue;
            record_set_defaults(&health_type, &health);
            if (convert_checker(import, kind, checker, settings, mode, &backend->options.endpoint,
                                &health)) {
                *APPEND(backend->health) = health;
                kept = checker;
            } else {
                config_health_free(&health);
            }
        }
    }
    note_lost_checkers(import, real, kept);
}
