/* The keys of a health check. */
#include <ares.h>
#include <arpa/nameser.h>
#include <string.h>
#include <sys/param.h>
#include <unistr.h>

#include "schema.h"

enum { HOUR_MS = 3600000, HEALTH_TIMEOUT_MS = 1000 };

/* These go into an HTTP request as they stand. */
static bool parse_word(const struct scalar *scalar, void *value)
{
    return parse_text(scalar, value) && !strchr(scalar->text, ' ');
}

static bool parse_path(const struct scalar *scalar, void *value)
{
    return parse_word(scalar, value) && scalar->text[0] == '/';
}

static const struct type http_path_type =
    STRING(parse_path, .max = 1024, .expects = "a path that starts with / and has no spaces");
static const struct type http_host_type = STRING(parse_word, .max = 255, .expects = "a host name");

static bool parse_query_name(const struct scalar *scalar, void *value)
{
    unsigned char *query = NULL;
    int size;
    bool sound = parse_word(scalar, value) && ares_create_query(scalar->text, ns_c_in, ns_t_a, 0, 0,
                                                                &query, &size, 0) == ARES_SUCCESS;

    ares_free_string(query);
    return sound;
}

static bool parse_ca_file(const struct scalar *scalar, void *value)
{
    return parse_text(scalar, value) && scalar->text[0] == '/';
}

static bool parse_user(const struct scalar *scalar, void *value)
{
    return parse_word(scalar, value) &&
           (strcmp(scalar->text, "root") != 0 || fail(scalar->error, "no check runs as root"));
}

/* It may be empty, or a script of several lines. */
static bool parse_argument(const struct scalar *scalar, void *value)
{
    *(char **)value = xstrdup(scalar->text);
    if (u8_check((const uint8_t *)scalar->text, scalar->size))
        return fail(scalar->error, "%s is not UTF-8", quote(scalar->text).text);
    return scalar->size <= COMMAND_WORD_MAX ||
           fail(scalar->error, "a word is longer than the limit of %d bytes", COMMAND_WORD_MAX);
}

static const struct type query_name_type =
    STRING(parse_query_name, .max = 255, .expects = "a domain name");
static const struct type ca_file_type =
    STRING(parse_ca_file, .max = 1024, .expects = "a path that starts with /");
static const struct type user_type = STRING(parse_user, .max = 255, .expects = "a user's name");
const struct type argument_type = STRING(parse_argument);

static bool read_command(struct reader *reader, const struct node *node, void *value)
{
    if (node->kind == NODE_SCALAR && strpbrk(node->text, " \t\n"))
        return report_error(reader->report, node->place,
                            "command: no shell splits it, so write its words as a list, as "
                            "[/usr/bin/check, --quiet]");
    return value_read(reader, LIST_OF(&argument_type, .min = 1, .max = COMMAND_WORDS_MAX),
                      "command", node, value);
}

static uint32_t default_health_timeout(const struct config_health *health)
{
    return MIN(health->interval_ms, HEALTH_TIMEOUT_MS);
}

static bool has_default_timeout(const struct config *config, const void *record)
{
    const struct config_health *health = record;

    return health->timeout_ms == default_health_timeout(health);
}

static void finish_health(const struct node *node, void *value)
{
    struct config_health *health = value;

    if (!health->timeout_ms)
        health->timeout_ms = default_health_timeout(health);
}

#define X(name, number) #name,
static const char *const record_words[] = {QUERY_TYPES(X) NULL};
#undef X
static const struct type record_type = SCALAR(uint32_t, choice, .words = record_words);

#define HEALTH(...) FIELD(config_health, __VA_ARGS__)
static const struct field health_fields[] = {
    HEALTH("type", type,
           CHOICE([HEALTH_NONE] = "none", [HEALTH_TCP] = "tcp", [HEALTH_HTTP] = "http",
                  [HEALTH_HTTPS] = "https", [HEALTH_UDP] = "udp", [HEALTH_PING] = "ping",
                  [HEALTH_DNS] = "dns", [HEALTH_SMTP] = "smtp", [HEALTH_EXEC] = "exec"),
           .required = true),
    HEALTH("port", port, NUMBER(1, UINT16_MAX)),
    HEALTH("target", target, CHOICE([CHECK_BACKEND] = "backend", [CHECK_SERVICE] = "service")),
    HEALTH("path", path, &http_path_type, .fallback = "/"),
    HEALTH("host", host, &http_host_type),
    HEALTH("status", status, LIST_OF(&status_range_type, .min = 1, .max = STATUSES_MAX),
           .fallback = "200-399"),
    HEALTH("verify", verify, &flag_type),
    HEALTH("ca-file", ca_file, &ca_file_type),
    HEALTH("name", name, &query_name_type),
    HEALTH("record", record, &record_type),
    HEALTH("command", command,
           LIST_OF(&argument_type, .read = read_command, .ordered = true, .needs_value = true)),
    HEALTH("user", user, &user_type),
    HEALTH("exit-status", exit_status,
           LIST_OF(&exit_status_range_type, .min = 1, .max = STATUSES_MAX), .fallback = "0"),
    HEALTH("send", send, &bytes_type),
    HEALTH("expect", expect, &bytes_type),
    HEALTH("interval", interval_ms, DURATION(10, HOUR_MS), .fallback = "2s"),
    HEALTH("timeout", timeout_ms, DURATION(1, HOUR_MS), .implied = has_default_timeout),
    HEALTH("fall", fall, NUMBER(1, 1000), .fallback = "3"),
    HEALTH("rise", rise, NUMBER(1, 1000), .fallback = "2"),
    HEALTH("initial", initial, CHOICE([INITIAL_UNKNOWN] = "unknown", [INITIAL_DOWN] = "down")),
    HEALTH("on-down", on_down, CHOICE([ON_DOWN_KEEP] = "keep", [ON_DOWN_RESET] = "reset")),
    {0},
};

const struct type health_type =
    RECORD(config_health, health_fields, .shorthand = health_fields, .finish = finish_health);
