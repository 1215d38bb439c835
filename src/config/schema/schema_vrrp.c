/* The keys of `vrrp`. */
#include <stdlib.h>
#include <string.h>

#include "schema.h"

/* Version 3 counts centiseconds in 12 bits, and version 2 seconds in 8. */
enum { INTERVAL_MIN_MS = 10, INTERVAL_MAX_MS = 40000 };

static bool parse_password(const struct scalar *scalar, void *value)
{
    if (!scalar->size || scalar->size > VRRP_PASSWORD_SIZE)
        return false;

    char *text;
    bool is_text = parse_text(scalar, &text);

    free(text);
    if (is_text)
        memcpy(value, scalar->text, scalar->size);
    return is_text;
}

static char *format_password(const struct type *type, const struct config *config,
                             const void *value)
{
    return xasprintf("%.*s", VRRP_PASSWORD_SIZE, (const char *)value);
}

const struct type vrrp_password_type =
    SCALAR(char[VRRP_PASSWORD_SIZE], password, .max = VRRP_PASSWORD_SIZE,
           .expects = "1 to 8 bytes of text; keepalived uses the first 8 of a longer password");

static uint32_t default_interval_ms(const struct config *config)
{
    return config->vrrp.options.version == 2 ? 1000 : 200;
}

static bool has_default_interval(const struct config *config, const void *record)
{
    return config->vrrp.options.interval_ms == default_interval_ms(config);
}

static void finish_vrrp(const struct node *node, void *value)
{
    struct config *config = value;

    if (!config->vrrp.options.interval_ms)
        config->vrrp.options.interval_ms = default_interval_ms(config);
}

#define VRRP(key, member, ...) FIELD(config, key, vrrp.member, __VA_ARGS__)
static const struct field vrrp_fields[] = {
    VRRP("id", options.id, NUMBER(1, UINT8_MAX), .required = true),
    /* 255 is for a router whose own addresses are the shared ones. */
    VRRP("priority", options.priority, NUMBER(1, UINT8_MAX - 1), .fallback = "100"),
    VRRP("version", options.version, NUMBER(2, 3), .fallback = "3"),
    VRRP("interval", options.interval_ms, DURATION(INTERVAL_MIN_MS, INTERVAL_MAX_MS),
         .implied = has_default_interval),
    VRRP("preempt", options.preempt, &flag_type),
    VRRP("password", options.password, &vrrp_password_type),
    VRRP("peers", peers, LIST_OF(&host_type, .max = VRRP_PEERS_MAX)),
    {0},
};

const struct type vrrp_type = RECORD(config, vrrp_fields, .finish = finish_vrrp);
