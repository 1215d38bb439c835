/* The keys of services and their backends. */
#include <string.h>

#include "weir/config/resolved.h"

#include "schema.h"

enum { HOUR_MS = 3600000, RATE_MAX = 1000000 };

static const char *const drain_words[] = {
    [DRAIN_NONE] = "false", [DRAIN_ALL] = "true", [DRAIN_KEEP_CLIENTS] = "keep-clients", NULL};

static bool parse_drain(const struct scalar *scalar, void *value)
{
    bool flag;

    if (!flag_parse(scalar->text, &flag))
        return parse_choice(scalar, value);
    *(enum drain *)value = flag ? DRAIN_ALL : DRAIN_NONE;
    return true;
}

static const struct type drain_type = {.size = sizeof(enum drain),
                                       .parse = parse_drain,
                                       .format = format_choice,
                                       .words = drain_words};

#define BACKEND(...) FIELD(config_backend, __VA_ARGS__)
#define BACKEND_SETTINGS                                                                    \
    BACKEND("weight", weight, NUMBER(0, UINT16_MAX), .fallback = "1"),                      \
        BACKEND("backup", options.backup, &flag_type),                                      \
        BACKEND("max-connections", options.max_connections, NUMBER(0, UINT32_MAX)),         \
        BACKEND("drain", drain, &drain_type),                                               \
        BACKEND("health", health, LIST_OF(&health_type, .max = 1, .bare_if_single = true)), \
        BACKEND("health-port", health_port, NUMBER(1, UINT16_MAX))

static const struct field backend_fields[] = {
    BACKEND("address", options.endpoint, &backend_address_type, .required = true),
    BACKEND_SETTINGS,
    {0},
};

const struct type backend_type = RECORD(config_backend, backend_fields, .noun = "a backend",
                                        .shorthand = backend_fields, PLACED(config_backend));

_Static_assert(offsetof(struct config_dns_backend, settings) == 0, "it shares a backend's rows");
static const struct field dns_backend_fields[] = {
    FIELD(config_dns_backend, "dns", dns, &dns_type, .required = true),
    BACKEND_SETTINGS,
    {0},
};

static void retain_records(void *value)
{
    struct config_dns_backend *backend = value;

    backend->records = dns_records_copy(&backend->records);
}

static void release_records(void *backend)
{
    free(((struct config_dns_backend *)backend)->records.items);
}

const struct type dns_backend_type =
    RECORD(config_dns_backend, dns_backend_fields, .noun = "a backend", PLACED(config_backend),
           .retain = retain_records, .release = release_records);

bool is_dns_backend(const struct node *node)
{
    for (size_t i = 0; node->kind == NODE_MAPPING && i < node->count; i += 2)
        if (!strcmp(node->children[i]->text, "dns"))
            return true;
    return false;
}

static bool is_address_backend(const struct node *node)
{
    return !is_dns_backend(node);
}

static bool is_declared(const void *backend)
{
    return config_backend_is_declared(backend);
}

#define THRESHOLD(...) FIELD(synproxy_thresholds, __VA_ARGS__)
static const struct field threshold_fields[] = {
    THRESHOLD("syn-rate", syn_rate, NUMBER(1, UINT32_MAX), .fallback = "20000"),
    THRESHOLD("half-open", half_open, NUMBER(1, UINT32_MAX), .fallback = "4096"),
    THRESHOLD("table-fill", table_fill, NUMBER(1, 100), .fallback = "80"),
    {0},
};

static const struct type thresholds_type = RECORD(synproxy_thresholds, threshold_fields);

#define SYNPROXY_MODE \
    CHOICE([SYNPROXY_OFF] = "off", [SYNPROXY_AUTO] = "auto", [SYNPROXY_ALWAYS] = "always")

#define PROTECT(...) FIELD(config_protect_rule, __VA_ARGS__)
static const struct field protect_fields[] = {
    PROTECT("to", to, LIST_OF(&network_type, .min = 1, .max = PROTECT_PREFIXES_MAX),
            .required = true),
    PROTECT("out", out, LIST_OF(&port_reference_type, .min = 1, .max = PORTS_MAX),
            .required = true),
    PROTECT("synproxy", synproxy, SYNPROXY_MODE, .fallback = "auto"),
    PROTECT("synproxy-auto", thresholds, &thresholds_type),
    {0},
};

const struct type protect_type = RECORD(config_protect_rule, protect_fields,
                                        .noun = "a protect rule", PLACED(config_protect_rule));

static bool has_default_burst(const struct config *config, const void *record)
{
    const struct source_rate *limit = record;

    return limit->burst == limit->rate;
}

static void finish_source_rate(const struct node *node, void *value)
{
    struct source_rate *limit = value;

    if (!limit->burst)
        limit->burst = limit->rate;
}

static const struct field source_rate_fields[] = {
    FIELD(source_rate, "rate", rate, NUMBER(0, RATE_MAX), .required = true),
    FIELD(source_rate, "burst", burst, NUMBER(1, RATE_MAX), .implied = has_default_burst),
    {0},
};

static const struct type source_rate_type = RECORD(
    source_rate, source_rate_fields, .shorthand = source_rate_fields, .finish = finish_source_rate);

static const struct field persistence_fields[] = {
    FIELD(persistence, "timeout", timeout_ms, DURATION(0, TIMEOUT_MAX_MS, .may_be_off = true),
          .required = true),
    FIELD(persistence, "ipv4-prefix", prefix[IPV4], NUMBER(0, 32), .fallback = "32"),
    FIELD(persistence, "ipv6-prefix", prefix[IPV6], NUMBER(0, 128), .fallback = "128"),
    {0},
};

static const struct type persistence_type =
    RECORD(persistence, persistence_fields, .shorthand = persistence_fields);

#define EJECT(...) FIELD(eject_options, __VA_ARGS__)
static const struct field eject_fields[] = {
    EJECT("failures", failures, NUMBER(0, 1000000), .fallback = "5"),
    EJECT("time", time_ms, DURATION(100, HOUR_MS), .fallback = "10s"),
    EJECT("max-time", max_time_ms, DURATION(100, HOUR_MS), .fallback = "5m"),
    {0},
};

static const struct type eject_type = RECORD(eject_options, eject_fields);

#define SERVICE(...) FIELD(config_service, __VA_ARGS__)
static const struct field service_fields[] = {
    SERVICE("listen", listen,
            LIST_OF(&listen_type, .min = 1, .max = SERVICE_LISTENS_MAX, .ordered = true,
                    .bare_if_single = true),
            .required = true),
    SERVICE("protocol", options.protocols, &protocols_type, .fallback = "tcp"),
    SERVICE("mode", options.mode,
            CHOICE([MODE_FULLNAT] = "fullnat", [MODE_DNAT] = "dnat", [MODE_DSR] = "dsr",
                   [MODE_IPIP] = "ipip", [MODE_GUE] = "gue")),
    SERVICE("pool", pool, &pool_reference_type),
    SERVICE("active", active, &node_reference_type),
    SERVICE("scheduler", options.scheduler,
            CHOICE([SCHEDULER_MAGLEV] = "maglev", [SCHEDULER_ROUND_ROBIN] = "round-robin",
                   [SCHEDULER_LEAST_CONNECTIONS] = "least-connections",
                   [SCHEDULER_SOURCE_HASH] = "source-hash")),
    SERVICE("persistence", options.persistence, &persistence_type),
    SERVICE("one-packet", options.one_packet, &flag_type),
    SERVICE("reply-via", options.reply_via,
            CHOICE([REPLY_VIA_ROUTE] = "route", [REPLY_VIA_SENDER] = "sender")),
    SERVICE("hairpin", options.hairpin, &flag_type, .fallback = "true"),
    SERVICE("gue-port", options.gue_port, NUMBER(1, UINT16_MAX), .fallback = "6080"),
    SERVICE("client-address", options.client_address,
            CHOICE([CLIENT_ADDRESS_NONE] = "none", [CLIENT_ADDRESS_TOA] = "toa",
                   [CLIENT_ADDRESS_PROXY_V1] = "proxy-v1", [CLIENT_ADDRESS_PROXY_V2] = "proxy-v2")),
    /* Kinds up to 8 are the options that TCP itself needs. */
    SERVICE("toa-kind", options.toa_kind, NUMBER(9, UINT8_MAX), .fallback = "254"),
    SERVICE("synproxy", options.synproxy, SYNPROXY_MODE),
    SERVICE("synproxy-auto", options.synproxy_auto, &thresholds_type),
    SERVICE("allow", allow, &networks_type),
    SERVICE("deny", deny, &networks_type),
    SERVICE("max-connections", options.max_connections, NUMBER(0, UINT32_MAX)),
    SERVICE("source-rate", options.source_rate, &source_rate_type),
    SERVICE("timeouts", timeouts, &timeouts_type),
    SERVICE("reset-on-timeout", options.reset_on_timeout, &flag_type, .fallback = "true"),
    SERVICE("health", health, &health_type),
    SERVICE("retries", options.retries, NUMBER(0, RETRIES_MAX), .fallback = "15"),
    SERVICE("eject", options.eject, &eject_type),
    SERVICE("slow-start", options.slow_start_ms, DURATION(0, HOUR_MS, .may_be_off = true)),
    SERVICE("min-healthy", min_healthy, NUMBER(1, BACKENDS_MAX)),
    SERVICE("fail-open", options.fail_open, &flag_type),
    SERVICE("backends", backends,
            LIST_OF(&backend_type, .noun = "backend", .key = backend_fields, .max = BACKENDS_MAX,
                    .selects = is_address_backend, .includes = is_declared)),
    SERVICE("backends", dns_backends,
            LIST_OF(&dns_backend_type, .noun = "backend", .key = dns_backend_fields,
                    .max = BACKENDS_MAX, .selects = is_dns_backend),
            .continues = true),
    {0},
};

const struct type service_type =
    RECORD(config_service, service_fields, .noun = "a service", PLACED(config_service));
