/* A pool in the NAT log: its addresses, whether this node serves it, and its deterministic rule. */
#include <string.h>

#include "weir/base/alloc.h"

#include "line.h"

static json_t *describe_deterministic(const struct config_nat_rule *rule)
{
    const struct nat_options *options = &rule->options;
    json_t *from = json_array();

    for (size_t i = 0; i < rule->from.count; i++)
        json_array_append_new(from, json_string(prefix_text(&rule->from.items[i]).text));
    return json_pack("{so si si sb}", "from", from, "ipv4_prefix", options->host_prefix[IPV4],
                     "ipv6_prefix", options->host_prefix[IPV6], "nat64", options->nat64);
}

static json_t *describe(const struct config_pool *pool, const struct config_nat_rule *rule,
                        bool standby)
{
    json_t *addresses = json_array();

    for (size_t i = 0; i < pool->addresses.count; i++) {
        const struct address_range *range = &pool->addresses.items[i];

        json_array_append_new(
            addresses,
            json_pack("{ss si}", "first", addr_text(&range->first).text, "count", range->count));
    }
    return json_pack("{ss so si si sb so*}", "pool", pool->name, "addresses", addresses,
                     "first_port", pool->ports.first, "last_port", pool->ports.last, "standby",
                     standby, "deterministic",
                     rule->options.deterministic ? describe_deterministic(rule) : NULL);
}

json_t *pools_describe(const struct config *config, const bool *standby)
{
    json_t *pools = json_object();

    for (size_t i = 0; i < config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];
        const struct config_pool *pool = &config->pools.items[rule->pool];

        if (!json_object_get(pools, pool->name))
            json_object_set_new(pools, pool->name, describe(pool, rule, standby[rule->pool]));
    }
    return pools;
}

static bool read_ranges(const json_t *list, struct address_range *ranges)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        uint64_t count;

        if (!addr_parse(member_text(item, "first"), &ranges[i].first) ||
            !member_number(item, "count", UINT32_MAX, &count) || !count)
            return false;
        ranges[i].count = count;

        struct addr last = addr_add(&ranges[i].first, count - 1);

        if (addr_compare(&last, &ranges[i].first) < 0 ||
            addr_family(&last) != addr_family(&ranges[i].first))
            return false;
    }
    return json_is_array(list);
}

static bool has_endpoint(const struct deterministic_rule *pool, const struct endpoint *public)
{
    for (size_t i = 0; port_range_has(pool->ports, public->port) && i < pool->address_count; i++) {
        const struct address_range *range = &pool->addresses[i];
        struct addr last = addr_add(&range->first, range->count - 1);

        if (addr_compare(&public->addr, &range->first) >= 0 &&
            addr_compare(&public->addr, &last) <= 0)
            return true;
    }
    return false;
}

static bool read_inputs(const json_t *json, struct deterministic_rule *rule, struct prefix *from)
{
    const json_t *list = json_object_get(json, "from");
    uint64_t four, six;

    for (size_t i = 0; i < rule->from_count; i++)
        if (!prefix_parse(text_of(json_array_get(list, i)), &from[i]))
            return false;
    if (!member_number(json, "ipv4_prefix", 32, &four) ||
        !member_number(json, "ipv6_prefix", 128, &six) || !four || !six)
        return false;
    rule->from = from;
    rule->host_prefix[IPV4] = four;
    rule->host_prefix[IPV6] = six;
    rule->nat64 = json_is_true(json_object_get(json, "nat64"));
    return rule->from_count && json_is_boolean(json_object_get(json, "nat64"));
}

/* The caller frees its addresses, even after a failure. */
static bool read_pool(const json_t *line, struct deterministic_rule *pool)
{
    const json_t *list = json_object_get(line, "addresses");
    struct address_range *ranges = xcalloc(json_array_size(list), sizeof(*ranges));

    *pool =
        (struct deterministic_rule){.addresses = ranges, .address_count = json_array_size(list)};
    return read_ranges(list, ranges) && member_port(line, "first_port", &pool->ports.first) &&
           member_port(line, "last_port", &pool->ports.last);
}

struct deterministic *pool_line_plan(const json_t *line)
{
    const json_t *json = json_object_get(line, "deterministic");
    struct deterministic_rule rule;
    bool sound =
        read_pool(line, &rule) && rule.address_count && rule.ports.first <= rule.ports.last;

    rule.from_count = json_array_size(json_object_get(json, "from"));

    struct prefix *from = xcalloc(rule.from_count, sizeof(*from));
    struct deterministic *plan = sound && read_inputs(json, &rule, from)
                                     ? deterministic_create(&rule, &(struct error){""})
                                     : NULL;

    free(from);
    free((void *)rule.addresses);
    return plan;
}

static bool find_host(const json_t *line, const struct endpoint *public, struct holding *holding)
{
    struct deterministic *plan = pool_line_plan(line);
    struct port_block block;
    bool sound = plan;

    if (plan && deterministic_by_port(plan, &public->addr, public->port, &block)) {
        holding->inside = block.host;
        holding->ports = block.ports;
    }
    free(plan);
    return sound;
}

bool pool_line_read(const json_t *line, const struct endpoint *public, struct holding *holding)
{
    const json_t *standby = json_object_get(line, "standby");
    struct deterministic_rule pool;
    bool sound = read_pool(line, &pool) && json_is_boolean(standby);

    if (sound && has_endpoint(&pool, public)) {
        holding->ports = pool.ports;
        holding->standby = json_is_true(standby);
        sound = !json_object_get(line, "deterministic") || find_host(line, public, holding);
    }
    free((void *)pool.addresses);
    return sound;
}
