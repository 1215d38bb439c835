/* The top level of the file, with pools and NAT rules. */
#include "schema.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

enum { FLOWS_MAX = 500000000, EAL_ARGS_MAX = 64, EAL_ARG_MAX_BYTES = 1024 };

#define CPU NUMBER(0, CPU_SETSIZE - 1)

/* Pools, services and rules all start with their name. */
static const struct field name_field = FIELD(config_pool, "name", name, &name_type);

#define RANGES LIST_OF(&address_range_type, .min = 1, .max = POOL_ENTRIES_MAX)

static const struct field share_fields[] = {
    FIELD(config_share, "node", node, &node_reference_type),
    FIELD(config_share, "addresses", addresses, RANGES),
    {0},
};

static const struct type share_type = RECORD(config_share, share_fields);

static const struct field pool_fields[] = {
    FIELD(config_pool, "addresses", addresses, RANGES),
    FIELD(config_pool, "nodes", shares,
          MAP_OF(&share_type, .noun = "node", .key = &share_fields[0], .value = &share_fields[1],
                 .min = 1, .max = CLUSTER_NODES_MAX)),
    FIELD(config_pool, "ports", ports, &port_range_type, .fallback = "1024-65535"),
    {0},
};

const struct type pool_type =
    RECORD(config_pool, pool_fields, .noun = "a pool", PLACED(config_pool));

static int compare_pool_names(const void *a, const void *b, void *pools)
{
    const char *first = ((struct config_pool *)pools)[*(const uint32_t *)a].name;
    const char *second = ((struct config_pool *)pools)[*(const uint32_t *)b].name;

    return strcmp(first ? first : "", second ? second : "");
}

static void index_pools(void *value)
{
    struct config_pools *pools = value;

    pools->by_name = xcalloc(pools->count, sizeof(uint32_t));
    for (size_t i = 0; i < pools->count; i++)
        pools->by_name[i] = i;
    qsort_r(pools->by_name, pools->count, sizeof(uint32_t), compare_pool_names, pools->items);
}

static void finish_pools(const struct node *node, void *pools)
{
    index_pools(pools);
}

static void release_pools(void *pools)
{
    free(((struct config_pools *)pools)->by_name);
}

static const struct type pools_type = {
    .shape = SHAPE_MAP,
    .size = sizeof(struct config_pools),
    .noun = "pool",
    .item = &pool_type,
    .key = &name_field,
    .max = POOLS_MAX,
    .keeps_broken = true,
    .finish = finish_pools,
    .retain = index_pools,
    .release = release_pools,
};

static const struct field host_prefix_fields[] = {
    FIELD(nat_options, "ipv4", host_prefix[IPV4], NUMBER(1, 32), .fallback = "32"),
    FIELD(nat_options, "ipv6", host_prefix[IPV6], NUMBER(1, 128), .fallback = "64"),
    {0},
};

static const struct type host_prefix_type = RECORD(nat_options, host_prefix_fields);

#define RULE(...) FIELD(config_nat_rule, __VA_ARGS__)
#define NAT_FIELDS                                                                         \
    RULE("out", options.out, &port_reference_type, .required = true),                      \
        RULE("pool", pool, &pool_reference_type, .required = true),                        \
        RULE("active", active, &node_reference_type),                                      \
        RULE("mapping", options.mapping,                                                   \
             CHOICE([MAPPING_ENDPOINT_INDEPENDENT] = "endpoint-independent",               \
                    [MAPPING_PER_DESTINATION] = "per-destination")),                       \
        RULE("filtering", options.filtering,                                               \
             CHOICE([FILTERING_ADDRESS_AND_PORT_DEPENDENT] = "address-and-port-dependent", \
                    [FILTERING_ADDRESS_DEPENDENT] = "address-dependent",                   \
                    [FILTERING_ENDPOINT_INDEPENDENT] = "endpoint-independent")),           \
        RULE("host-flows", options.host_flows, NUMBER(0, UINT32_MAX)),                     \
        RULE("host-ports", options.host_ports, NUMBER(0, UINT32_MAX)),                     \
        RULE("host-prefix", options, &host_prefix_type),                                   \
        RULE("port-block", options.port_block,                                             \
             &(const struct type)SCALAR(uint32_t, number, .min = 1, .max = UINT16_MAX,     \
                                        .may_be_off = true)),                              \
        RULE("deterministic", options.deterministic, &flag_type),                          \
        RULE("reset-on-timeout", options.reset_on_timeout, &flag_type),                    \
        RULE("timeouts", timeouts, &timeouts_type)

static const struct field snat_fields[] = {
    RULE("from", from, &networks_type, .required = true),
    RULE("except", except, &networks_type),
    NAT_FIELDS,
    {0},
};

static const struct field nat64_fields[] = {
    RULE("prefix", options.prefix, &network_type, .fallback = "64:ff9b::/96"),
    RULE("from", from, &networks_type),
    NAT_FIELDS,
    {0},
};

static void mark_nat64(const struct node *node, void *rule)
{
    ((struct config_nat_rule *)rule)->options.nat64 = true;
}

static bool is_nat64(const void *rule)
{
    return ((const struct config_nat_rule *)rule)->options.nat64;
}

static bool is_snat(const void *rule)
{
    return !is_nat64(rule);
}

static const struct type snat_type =
    RECORD(config_nat_rule, snat_fields, .noun = "an snat rule", PLACED(config_nat_rule));
static const struct type nat64_type = RECORD(config_nat_rule, nat64_fields, .noun = "a nat64 rule",
                                             PLACED(config_nat_rule), .finish = mark_nat64);

#define STATIC(...) FIELD(config_static_rule, __VA_ARGS__)
static const struct field static_fields[] = {
    STATIC("inside", options.inside, &network_type, .required = true),
    STATIC("outside", options.outside, &network_type, .required = true),
    STATIC("out", options.out, &port_reference_type, .required = true),
    STATIC("checksum-neutral", options.checksum_neutral, &flag_type),
    {0},
};

static const struct type static_type = RECORD(
    config_static_rule, static_fields, .noun = "a static-nat rule", PLACED(config_static_rule));

/* The mask that the process started with: by the time of a reload, DPDK has pinned this thread. */
static const cpu_set_t *allowed_cpus(void)
{
    static cpu_set_t allowed;

    if (!CPU_COUNT(&allowed) && sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        CPU_SET(0, &allowed);
    return &allowed;
}

/* The lowest allowed CPU that is not taken, or else the lowest allowed. */
static uint32_t free_cpu(const uint32_t *taken, size_t count)
{
    cpu_set_t spare = *allowed_cpus();
    uint32_t cpu = 0;

    for (size_t i = 0; i < count; i++)
        CPU_CLR(taken[i], &spare);
    if (!CPU_COUNT(&spare))
        spare = *allowed_cpus();
    while (!CPU_ISSET(cpu, &spare))
        cpu++;
    return cpu;
}

/* Control gets the lower CPU, where the kernel does most of its own work. */
static void choose_cpus(const struct node *node, void *value)
{
    struct config *config = value;

    config->has_workers = config->workers.count > 0;
    config->control.has_cpu = node_get(node_get(node, "control"), "cpu") != NULL;
    if (!config->control.has_cpu)
        config->control.cpu = free_cpu(config->workers.items, config->workers.count);
    if (!config->has_workers)
        *APPEND(config->workers) = free_cpu(&config->control.cpu, 1);
}

static bool workers_were_chosen(const struct config *config, const void *record)
{
    return !config->has_workers;
}

static bool control_cpu_was_chosen(const struct config *config, const void *record)
{
    return !config->control.has_cpu;
}

/* Off is kept as a word, because no value at all stands for the default place. */
static bool parse_state_file(const struct scalar *scalar, void *value)
{
    bool on;

    if (!flag_parse(scalar->text, &on))
        return parse_text(scalar, value);
    *(char **)value = on ? NULL : xstrdup(STATE_FILE_OFF);
    return true;
}

#define TOP(...) FIELD(config, __VA_ARGS__)
#define SECTION(rows) (&(const struct type)RECORD(config, rows))

static const struct type socket_type =
    STRING(parse_text, .max = sizeof((struct sockaddr_un){0}.sun_path) - 1);
enum { PATH_BYTES_MAX = 1024 };
const struct type path_type = STRING(parse_text, .max = PATH_BYTES_MAX);
static const struct type state_file_type = STRING(parse_state_file, .max = PATH_BYTES_MAX);
static const struct type eal_arg_type = STRING(parse_text, .max = EAL_ARG_MAX_BYTES);

static const struct field control_fields[] = {
    TOP("cpu", control.cpu, CPU, .implied = control_cpu_was_chosen),
    TOP("socket", control.socket, &socket_type, .fallback = DEFAULT_CONTROL_SOCKET),
    TOP("metrics", control.metrics, &server_type),
    TOP("state-file", control.state_file, &state_file_type),
    {0},
};

static const struct field memory_fields[] = {
    TOP("hugepages", memory.hugepages,
        CHOICE([HUGEPAGES_AUTO] = "auto", [HUGEPAGES_REQUIRED] = "required",
               [HUGEPAGES_OFF] = "off")),
    TOP("flows", memory.flows, NUMBER(1, FLOWS_MAX), .fallback = "1000000"),
    TOP("neighbors", memory.neighbors, NUMBER(1, NEIGHBORS_MAX), .fallback = "16384"),
    TOP("fragments", memory.fragments, NUMBER(1, UINT16_MAX), .fallback = "2048"),
    {0},
};

static const struct field nat_log_fields[] = {
    TOP("file", nat_log.file, &path_type),
    TOP("ipfix", nat_log.ipfix, &kernel_endpoint_type),
    {0},
};

/* Nodes, ports and pools come before whatever names them. */
static const struct field config_fields[] = {
    TOP("workers", workers, LIST_OF(CPU, .min = 1, .max = WORKERS_MAX),
        .implied = workers_were_chosen),
    TOP("idle", idle, CHOICE([IDLE_SLEEP] = "sleep", [IDLE_POLL] = "poll")),
    {.key = "control", .type = SECTION(control_fields)},
    {.key = "memory", .type = SECTION(memory_fields)},
    {.key = "cluster", .type = &cluster_type},
    {.key = "vrrp", .type = &vrrp_type},
    {.key = "announce", .type = &announce_type},
    TOP("eal-args", eal_args, LIST_OF(&eal_arg_type, .max = EAL_ARGS_MAX)),
    TOP("icmp-rate", options.icmp_rate, NUMBER(0, 1000000), .fallback = "1000"),
    TOP("ipv6-min-mtu", options.ipv6_min_mtu, NUMBER(1280, UINT16_MAX), .fallback = "1280"),
    TOP("ports", ports, &ports_type, .required = true),
    TOP("routes", routes, LIST_OF(&route_type, .noun = "route", .max = ROUTES_MAX)),
    {.key = "kernel-routes", .type = &kernel_routes_type},
    TOP("neighbors", neighbors, &neighbors_type),
    {.key = "forwarding", .type = &forwarding_type},
    TOP("firewall", firewall, &firewall_type),
    TOP("protect", protect,
        MAP_OF(&protect_type, .noun = "protect", .key = &name_field, .max = PROTECT_RULES_MAX)),
    TOP("resolvers", resolvers, LIST_OF(&resolver_type, .max = RESOLVERS_MAX)),
    TOP("pools", pools, &pools_type),
    TOP("services", services,
        MAP_OF(&service_type, .noun = "service", .key = &name_field, .max = SERVICES_MAX)),
    TOP("snat", nat_rules,
        MAP_OF(&snat_type, .noun = "snat", .key = &name_field, .max = NAT_RULES_MAX,
               .includes = is_snat)),
    TOP("static-nat", static_rules,
        MAP_OF(&static_type, .noun = "static-nat", .key = &name_field, .max = STATIC_RULES_MAX)),
    TOP("nat64", nat_rules,
        MAP_OF(&nat64_type, .noun = "nat64", .key = &name_field, .max = NAT_RULES_MAX,
               .includes = is_nat64),
        .borrowed = true),
    {.key = "nat-log", .type = SECTION(nat_log_fields)},
    TOP("timeouts", timeouts, &timeouts_type),
    {0},
};

const struct type config_type =
    RECORD(config, config_fields, .noun = "the configuration", .finish = choose_cpus);
