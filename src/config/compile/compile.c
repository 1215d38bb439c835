/* Runs the steps that make a snapshot, and frees one. */
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/policy/schedule.h"

#include "compile_private.h"
#include "firewall_index.h"

struct host_facts host_facts_offline(void)
{
    struct host_facts facts = {.host_ports = {32768, 60999}};

    for (unsigned device = 0; device < DEVICES_MAX; device++)
        facts.device_macs[device] = (struct mac){{0x02, 'w', 'e', 'i', 'r', device}};
    return facts;
}

struct timeouts compile_timeouts(const struct timeouts *own, const struct config *config,
                                 enum timeout_defaults defaults)
{
    static const uint32_t seconds[TIMEOUT_COUNT][2] = {
#define X(id, key, of_services, of_gateways) {of_services, of_gateways},
        TIMEOUTS(X)
#undef X
    };
    struct timeouts resolved = *own;

    for (enum timeout timeout = 0; timeout < TIMEOUT_COUNT; timeout++) {
        if (!resolved.ms[timeout])
            resolved.ms[timeout] = config->timeouts.ms[timeout];
        if (!resolved.ms[timeout])
            resolved.ms[timeout] = seconds[timeout][defaults] * 1000;
    }
    for (const struct timeouts *from = &config->timeouts; from; from = from == own ? NULL : own)
        for (uint32_t i = 0; i < from->port_count; i++)
            timeouts_set_port(&resolved, from->by_port[i], ARRAY_SIZE(resolved.by_port));
    return resolved;
}

static unsigned addr_features(const struct addr *addr)
{
    return addr_family(addr) == IPV6 ? FEATURE_IPV6 : 0;
}

static unsigned pool_features(const struct config_pool *pool)
{
    unsigned features = 0;

    for (size_t i = 0; i < pool_share_count(pool); i++) {
        struct address_ranges ranges = pool_share(pool, i, NO_NODE).addresses;

        for (size_t j = 0; j < ranges.count; j++)
            features |= addr_features(&ranges.items[j].first);
    }
    return features;
}

static unsigned service_features(const struct config_service *service)
{
    unsigned features = listens_have_family(&service->listen, IPV6) ? FEATURE_IPV6 : 0;

    for (size_t i = 0; i < service->backends.count; i++)
        features |= addr_features(&service->backends.items[i].options.endpoint.addr);
    if (service->options.persistence.timeout_ms)
        features |= FEATURE_PERSISTENCE;
    if (service->options.source_rate.rate)
        features |= FEATURE_SOURCE_RATE;
    return features;
}

static unsigned nat_rule_features(const struct config_nat_rule *rule)
{
    const struct nat_options *options = &rule->options;
    unsigned features = FEATURE_HOSTS | (options->nat64 ? FEATURE_IPV6 : 0);

    for (size_t i = 0; i < rule->from.count; i++)
        features |= addr_features(&rule->from.items[i].addr);
    if (options->mapping == MAPPING_ENDPOINT_INDEPENDENT)
        features |= FEATURE_MAPPINGS;
    if (options->filtering == FILTERING_ADDRESS_DEPENDENT)
        features |= FEATURE_PERMITS;
    if (options->port_block || options->deterministic)
        features |= FEATURE_BLOCKS;
    return features;
}

unsigned config_features(const struct config *config)
{
    unsigned features = config_has_cluster(config) ? FEATURE_CLUSTER : 0;

    if (config_has_nat_log(config))
        features |= FEATURE_NAT_LOG;
    for (size_t i = 0; i < config->ports.count; i++)
        for (size_t j = 0; j < config->ports.items[i].addresses.count; j++)
            features |= addr_features(&config->ports.items[i].addresses.items[j].addr);
    for (size_t i = 0; i < config->pools.count; i++)
        features |= pool_features(&config->pools.items[i]);
    for (size_t i = 0; i < config->services.count; i++)
        features |= service_features(&config->services.items[i]);
    for (size_t i = 0; i < config->nat_rules.count; i++)
        features |= nat_rule_features(&config->nat_rules.items[i]);
    for (size_t i = 0; i < config->static_rules.count; i++)
        features |= addr_features(&config->static_rules.items[i].options.inside.addr);
    for (size_t i = 0; i < config->protect.count; i++)
        for (size_t j = 0; j < config->protect.items[i].to.count; j++)
            features |= FEATURE_PROTECT | addr_features(&config->protect.items[i].to.items[j].addr);
    /* Routed flows need no address of weir's own. */
    for (size_t i = 0; config->firewall.count && i < config->routes.count; i++)
        features |= addr_features(&config->routes.items[i].to.addr);
    return features;
}

static void compile_nodes(struct compilation *c)
{
    c->snapshot->node = c->config->cluster.node;
    c->snapshot->node_count = c->config->cluster.nodes.count;
}

static bool run_steps(struct compilation *c)
{
    compile_nodes(c);
    compile_ports(c);
    compile_routes(c);
    compile_route_state(c->snapshot, c->previous, &c->compiler->runtime);
    compile_static_neighbors(c);
    if (!compile_pools(c) || !compile_nat_rules(c) || !compile_services(c) || !compile_protect(c))
        return false;
    compile_static_rules(c);
    compile_targets(c);
    compile_addresses(c);
    compile_pool_sizes(c->snapshot);
    compile_port_forwards(c);
    compile_firewall(c);
    c->compiled->routing_digest = compile_routing_digest(c);
    compile_retired(c);
    compile_preresolved(c);
    compile_announced(c);
    compile_vrrp(c);
    compile_groups(c);
    compile_routing_serial(c);
    class_cache_make(c->snapshot);
    return true;
}

static size_t count_named(const struct config *config)
{
    size_t count = config->services.count + config->pools.count + config->nat_rules.count +
                   config->protect.count;

    for (size_t i = 0; i < config->services.count; i++)
        count += config->services.items[i].backends.count;
    return count;
}

struct snapshot *compile(struct compiler *compiler, const struct config *config,
                         const struct snapshot *previous, enum teardown removed,
                         struct error *error)
{
    static const struct compiled nothing;
    struct compiled *compiled = xcalloc(1, sizeof(*compiled));
    struct compilation c = {
        .compiler = compiler,
        .config = config,
        .previous = previous ? previous : &nothing.snapshot,
        .compiled = compiled,
        .snapshot = &compiled->snapshot,
        .removed = removed,
        .error = error,
    };

    *compiled = (struct compiled){
        .origin = compiled, .references = 1, .ids = key_map_create(count_named(config))};
    c.snapshot->serial = c.snapshot->config_serial = c.previous->serial + 1;
    c.snapshot->features = config_features(config);
    c.snapshot->options = config->options;
    c.snapshot->timeouts = compile_timeouts(&config->timeouts, config, DEFAULTS_OF_GATEWAYS);
    c.snapshot->host_ports = compiler->facts.host_ports;
    if (run_steps(&c))
        return c.snapshot;
    snapshot_free(c.snapshot);
    return NULL;
}

static void free_origin(struct compiled *compiled)
{
    if (compiled->snapshot.firewall)
        firewall_index_release(compiled->snapshot.firewall->index);
    for (size_t i = 0; i < compiled->blocks.count; i++)
        free(compiled->blocks.items[i]);
    for (size_t i = 0; i < compiled->tables.count; i++)
        prefix_table_release(compiled->tables.items[i]);
    class_cache_free(&compiled->snapshot.class_cache);
    key_map_free(&compiled->ids);
    free(compiled->blocks.items);
    free(compiled->tables.items);
    free(compiled);
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;

    struct compiled *origin = compiled_of(snapshot)->origin;

    for (uint32_t id = 0; id < service_id_limit(snapshot); id++)
        schedule_release(snapshot->schedules[id]);
    free(snapshot->schedules);
    free(snapshot->statuses);
    route_state_free(snapshot);
    if (snapshot != &origin->snapshot)
        free(snapshot);
    if (!--origin->references)
        free_origin(origin);
}
