/* From keepalived's checkers to a health check: which one, when, and what follows a failure. */
#include <stdlib.h>
#include <sys/param.h>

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
    {"DNS_CHECK", HEALTH_UDP, NULL, "retry", 3, 0, convert_dns_probe},
    {"TCP_CHECK", HEALTH_TCP, NULL, "retry nb_sock_retry", 1, 1000, NULL},
    {"SMTP_CHECK", HEALTH_TCP, NULL, "retry", 1, 1000, NULL},
    {"PING_CHECK", HEALTH_PING, NULL, "retry", 1, 1000, NULL},
};

static struct statement *either(struct statement *first, struct statement *second)
{
    return first ? first : second;
}

static struct inherited inherit(struct inherited outer, const struct statement *block,
                                struct statement *retry)
{
    return (struct inherited){
        .interval = either(statement_take(block, "delay_loop"), outer.interval),
        .timeout = either(statement_take(block, "connect_timeout"), outer.timeout),
        .retry = either(retry, outer.retry),
        .retry_delay = either(statement_take(block, "delay_before_retry"), outer.retry_delay),
        .host = either(statement_take(block, "virtualhost"), outer.host),
        .on_down = outer.on_down,
    };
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

    return inherit_from_server(
        import, (struct inherited){.on_down = inhibits ? ON_DOWN_KEEP : ON_DOWN_RESET}, virtual);
}

static struct inherited inherit_from_real(struct import *import, struct inherited outer,
                                          const struct statement *real)
{
    struct statement *inhibit = statement_take(real, "inhibit_on_failure");
    bool inhibits = true;

    if (*statement_word(inhibit, 1) && !flag_parse(statement_word(inhibit, 1), &inhibits))
        import_skip(import, inhibit, "it is neither on nor off");
    else if (inhibit)
        outer.on_down = inhibits ? ON_DOWN_KEEP : ON_DOWN_RESET;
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
    uint32_t timeout = timer_or(import, settings.timeout, 1, TIMEOUT_MS);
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

static void convert_target(struct import *import, const struct statement *checker,
                           const struct endpoint *server, struct config_health *health)
{
    struct statement *address = statement_take(checker, "connect_ip");
    struct addr addr;

    if (address &&
        !(addr_parse(statement_word(address, 1), &addr) && addr_equal(&addr, &server->addr)))
        import_skip(import, address, "weir will check the server's own address instead");
    if (health->type != HEALTH_PING)
        import_carry(import, statement_take(checker, "connect_port"), &health_type, health, "port");
    if (health->port == server->port)
        health->port = 0;
}

static struct statement *choose_checker(const struct statement *real,
                                        const struct checker_kind **kind)
{
    for (*kind = kinds; *kind < kinds + ARRAY_SIZE(kinds); ++*kind) {
        for (size_t i = 0; i < real->children.count; i++) {
            struct statement *checker = real->children.items[i];

            if (is_one_of(statement_word(checker, 0), (*kind)->keyword) &&
                (!(*kind)->needs || has_child(checker, (*kind)->needs)))
                return checker;
        }
    }
    return NULL;
}

void convert_health(struct import *import, const struct statement *real,
                    const struct endpoint *server, struct inherited inherited,
                    struct config_health *health)
{
    const struct checker_kind *kind;
    struct statement *checker = choose_checker(real, &kind);
    struct inherited settings = inherit_from_real(import, inherited, real);

    record_set_defaults(&health_type, health);
    if (!checker)
        return;
    checker->used = true;
    settings = inherit(settings, checker, statement_take(checker, kind->retry_key));
    health->type = kind->type;
    health->on_down = settings.on_down;
    convert_timing(import, kind, settings, health);
    convert_target(import, checker, server, health);
    if (kind->convert_probe == convert_http_probe)
        import_carry(import, settings.host, &health_type, health, "host");
    if (kind->convert_probe)
        kind->convert_probe(import, checker, health);
    if (is_one_of(kind->keyword, "SMTP_CHECK"))
        note(import, checker->line, "SMTP_CHECK becomes a check that only connects");
}

/* NULL if the statement is no checker. */
static const char *why_lost(const struct statement *statement)
{
    const char *keyword = statement_word(statement, 0);

    if (is_one_of(keyword, "MISC_CHECK"))
        return "weir runs no scripts";
    if (is_one_of(keyword, "FILE_CHECK BFD_CHECK"))
        return "weir has no such check";
    for (const struct checker_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        if (!is_one_of(keyword, kind->keyword))
            continue;
        if (!kind->needs || has_child(statement, kind->needs))
            return "a service has one health check";
        return kind->type == HEALTH_UDP ? "weir's UDP check needs a reply"
                                        : "without a url keepalived ignores it too";
    }
    return NULL;
}

void note_lost_checkers(struct import *import, const struct statement *real,
                        const struct config_health *health)
{
    for (size_t i = 0; i < real->children.count; i++) {
        struct statement *checker = real->children.items[i];
        const char *cause = checker->used ? NULL : why_lost(checker);

        if (!cause)
            continue;

        char *why = xasprintf("%s, so %s", cause,
                              health->type == HEALTH_NONE
                                  ? "the service has no health check, and sends clients to this "
                                    "server even when it is dead; add \"health\""
                                  : "the service's other check alone decides whether it is up");

        import_skip(import, checker, why);
        free(why);
    }
}
