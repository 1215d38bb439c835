/* From keepalived's checkers to a health check. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"

#include "import.h"
#include "scalars.h"

static const struct {
    const char *keyword;
    enum health_type type;
} checkers[] = {
    {"HTTP_GET", HEALTH_HTTP},  {"SSL_GET", HEALTH_HTTPS}, {"TCP_CHECK", HEALTH_TCP},
    {"SMTP_CHECK", HEALTH_TCP}, {"UDP_CHECK", HEALTH_UDP}, {"PING_CHECK", HEALTH_PING},
};

/* keepalived's defaults. */
enum { INTERVAL_MS = 60000, TIMEOUT_MS = 5000, RETRIES = 1, RETRIES_MAX = 999 };

static struct statement *either(struct statement *first, struct statement *second)
{
    return first ? first : second;
}

struct inherited inherit(struct inherited outer, const struct statement *block)
{
    return (struct inherited){
        .interval = either(take(block, "delay_loop"), outer.interval),
        .timeout = either(take(block, "connect_timeout"), outer.timeout),
        .retry = either(take(block, "retry nb_get_retry nb_sock_retry"), outer.retry),
        .host = either(take(block, "virtualhost"), outer.host),
    };
}

static void convert_timing(struct import *import, struct inherited settings,
                           struct config_health *health)
{
    uint32_t retries = RETRIES;

    health->interval_ms = INTERVAL_MS;
    health->timeout_ms = TIMEOUT_MS;
    import_carry(import, settings.interval, &health_type, health, "interval");
    import_carry(import, settings.timeout, &health_type, health, "timeout");
    if (settings.retry && !number_parse(word(settings.retry, 1), 0, RETRIES_MAX, &retries))
        import_skip(import, settings.retry, "it is not a number from 0 to 999");
    health->fall = retries + 1;
    health->rise = 1;
}

static void convert_statuses(struct import *import, struct statement *codes,
                             struct config_health *health)
{
    struct port_range range;
    struct error error;

    health->status.count = 0;
    for (size_t i = 1; codes && i < codes->words.count; i++) {
        if (!import_within(import, codes->line, i, STATUSES_MAX, "status codes"))
            break;
        if (value_parse(NULL, &status_range_type, word(codes, i), &range, &error))
            *APPEND(health->status) = range;
        else
            import_skip(import, codes, error.text);
    }
    if (!health->status.count)
        *APPEND(health->status) = (struct port_range){200, 299};
}

static bool is_literal(const char *regex)
{
    return !regex[strcspn(regex, "\\^$.|?*+()[]{}")];
}

static bool has_child(const struct statement *parent, const char *keywords)
{
    for (size_t i = 0; i < parent->children.count; i++) {
        if (is_one_of(word(parent->children.items[i], 0), keywords))
            return true;
    }
    return false;
}

static void convert_url(struct import *import, const struct statement *url,
                        struct config_health *health)
{
    struct statement *regex = take(url, "regex");

    import_carry(import, take(url, "path"), &health_type, health, "path");
    import_carry(import, take(url, "virtualhost"), &health_type, health, "host");
    convert_statuses(import, take(url, "status_code"), health);
    if (regex && is_literal(word(regex, 1)) && !has_child(url, "regex_no_match regex_options"))
        import_carry(import, regex, &health_type, health, "expect");
    else if (regex)
        import_skip(import, regex, "health.expect takes plain text that must occur");
}

static void convert_urls(struct import *import, const struct statement *checker,
                         struct config_health *health)
{
    bool found = false;

    for (size_t i = 0; i < checker->children.count; i++) {
        struct statement *url = checker->children.items[i];

        if (!is_one_of(word(url, 0), "url"))
            continue;
        url->used = true;
        if (found)
            import_skip(import, url, "a health check has one path");
        else
            convert_url(import, url, health);
        found = true;
    }
}

/* In keepalived's hexadecimal, a digit that is left over at the end of a word is a byte. */
static void convert_hex(struct import *import, struct statement *statement,
                        struct config_health *health, const char *key)
{
    struct buffer hex;

    if (!*word(statement, 1))
        return;
    buffer_open(&hex);
    fputs("hex:", hex.out);
    for (size_t i = 1; i < statement->words.count; i++) {
        const char *digits = word(statement, i);
        size_t paired = strlen(digits) / 2 * 2;

        fprintf(hex.out, "%.*s%s%s", (int)paired, digits, digits[paired] ? "0" : "",
                digits + paired);
    }

    char *text = buffer_close(&hex);

    import_set(import, statement, &health_type, health, key, text);
    free(text);
}

static void convert_checker(struct import *import, struct statement *checker,
                            struct inherited settings, struct config_health *health)
{
    checker->used = true;
    convert_timing(import, settings, health);
    if (health->type != HEALTH_PING)
        import_carry(import, take(checker, "connect_port"), &health_type, health, "port");
    if (health->type == HEALTH_HTTP || health->type == HEALTH_HTTPS) {
        import_carry(import, settings.host, &health_type, health, "host");
        convert_urls(import, checker, health);
    } else if (health->type == HEALTH_UDP) {
        convert_hex(import, take(checker, "payload"), health, "send");
        convert_hex(import, take(checker, "require_reply"), health, "expect");
    } else if (is_one_of(word(checker, 0), "SMTP_CHECK")) {
        note(import, checker->line, "SMTP_CHECK becomes a check that only connects");
    }
}

static enum health_type checker_type(const struct statement *statement)
{
    for (size_t i = 0; i < ARRAY_SIZE(checkers); i++) {
        if (is_one_of(word(statement, 0), checkers[i].keyword))
            return checkers[i].type;
    }
    return HEALTH_NONE;
}

void convert_health(struct import *import, const struct statement *real, uint16_t port,
                    struct inherited inherited, struct config_health *health)
{
    record_set_defaults(&health_type, health);
    for (size_t i = 0; i < real->children.count; i++) {
        struct statement *checker = real->children.items[i];
        enum health_type type = checker_type(checker);

        if (type == HEALTH_NONE)
            continue;
        if (health->type != HEALTH_NONE) {
            import_skip(import, checker, "a service has one health check");
        } else if (type == HEALTH_UDP && !has_child(checker, "require_reply")) {
            import_skip(import, checker, "weir's UDP check needs a reply; see health.send");
        } else {
            health->type = type;
            convert_checker(import, checker, inherit(inherited, checker), health);
        }
    }
    if (health->port == port)
        health->port = 0;
}
