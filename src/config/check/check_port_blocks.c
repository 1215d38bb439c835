/* Rules with `port-block` or `deterministic`, and what else uses their pools. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

/* One web page can take more. */
enum { FEW_PORTS = 16 };

/* The kernel's ephemeral ports, unless the machine has been told otherwise. */
static const struct port_range usual_host_ports = {32768, 60999};

static const char *key_of(const struct config_nat_rule *rule)
{
    return rule->options.deterministic ? "deterministic" : "port-block";
}

static bool has_blocks(const struct config_nat_rule *rule)
{
    return rule->options.deterministic || rule->options.port_block;
}

static void check_division(struct check *check, const struct config_nat_rule *rule)
{
    struct deterministic_rule inputs = config_deterministic(check->config, rule);
    struct error error;
    struct deterministic *plan = deterministic_create(&inputs, &error);

    if (!plan)
        refuse(check, AT(rule, "deterministic"),
               "deterministic: %s; narrow \"from\", shorten \"host-prefix\" or add to the pool",
               error.text);
    else if (deterministic_ports_a_host(plan) < FEW_PORTS)
        warn(check, AT(rule, "deterministic"), "deterministic: a host gets only %u of the ports",
             deterministic_ports_a_host(plan));
    free(plan);
}

static void check_rule(struct check *check, const struct config_nat_rule *rule)
{
    const struct nat_options *options = &rule->options;
    const struct config_pool *pool = &check->config->pools.items[rule->pool];
    uint32_t ports = pool->ports.last - pool->ports.first + 1;

    if (options->deterministic && options->port_block)
        refuse(check, AT(rule, "port-block"),
               "a rule takes \"port-block\" or \"deterministic\", not both");
    else if (options->mapping != MAPPING_ENDPOINT_INDEPENDENT)
        refuse(check, AT(rule, key_of(rule)), "%s needs mapping: endpoint-independent",
               key_of(rule));
    else if (options->port_block > ports)
        refuse(check, AT(rule, "port-block"), "port-block: pool %s has only %u ports",
               quote(pool->name).text, ports);
    else if (options->deterministic && !rule->from.count)
        refuse(check, AT(rule, "deterministic"), "deterministic needs \"from\"");
    else if (options->deterministic && rule->from.count > DETERMINISTIC_PREFIXES_MAX)
        refuse(check, AT(rule, "from"),
               "from: %zu are more than the limit of %d for a deterministic rule", rule->from.count,
               DETERMINISTIC_PREFIXES_MAX);
    else if (options->deterministic && pool->addresses.count)
        check_division(check, rule);
}

static void check_sharer(struct check *check, const struct config_nat_rule *first,
                         const struct config_nat_rule *rule)
{
    const struct nat_options *a = &first->options, *b = &rule->options;
    const char *pool = check->config->pools.items[rule->pool].name;

    if (a->deterministic || b->deterministic)
        refuse(check, AT(rule, "pool"),
               "a deterministic rule needs a pool of its own, but rule %s uses %s too",
               quote(first->name).text, quote(pool).text);
    else if (a->port_block != b->port_block ||
             (a->port_block && memcmp(a->host_prefix, b->host_prefix, sizeof(a->host_prefix)) != 0))
        refuse(check, AT(rule, "pool"),
               "rule %s uses pool %s too, so both need the same port-block and host-prefix",
               quote(first->name).text, quote(pool).text);
}

static bool pool_overlaps(const struct config_pool *pool, const struct addr *addr,
                          struct port_range ports)
{
    if (ports.first > pool->ports.last || ports.last < pool->ports.first)
        return false;
    for (size_t i = 0; i < pool->addresses.count; i++) {
        const struct address_range *range = &pool->addresses.items[i];

        if (addr_number(addr) - addr_number(&range->first) < range->count)
            return true;
    }
    return false;
}

static bool kernel_uses(const struct config_port *port, const struct config_pool *pool)
{
    for (size_t i = 0; i < port->addresses.count; i++) {
        const struct addr *addr = &port->addresses.items[i].addr;

        if (port->host_interface && pool_overlaps(pool, addr, usual_host_ports))
            return true;
        for (size_t j = 0; j < port->host_allow.count; j++)
            if (pool_overlaps(pool, addr, port->host_allow.items[j].ports))
                return true;
    }
    return false;
}

/* The rule would name a host for traffic that is not that host's. */
static bool check_owns_ports(struct check *check, const struct config_nat_rule *rule)
{
    const struct config *config = check->config;
    const struct config_pool *pool = &config->pools.items[rule->pool];
    static const char cause[] = "a deterministic rule must own every port of pool %s, but %s %s "
                                "uses some; give the pool other addresses or ports";

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        for (size_t j = 0; j < service->listen.count; j++)
            if (pool_overlaps(pool, &service->listen.items[j].addr, service->listen.items[j].ports))
                return refuse(check, AT(rule, "pool"), cause, quote(pool->name).text, "service",
                              quote(service->name).text);
    }
    for (size_t i = 0; i < config->ports.count; i++)
        if (kernel_uses(&config->ports.items[i], pool))
            return refuse(check, AT(rule, "pool"), cause, quote(pool->name).text,
                          "the kernel on port", quote(config->ports.items[i].name).text);
    return true;
}

void check_deterministic_ports(struct check *check)
{
    for (size_t i = 0; i < check->config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &check->config->nat_rules.items[i];

        if (rule->options.deterministic && !check_owns_ports(check, rule))
            return;
    }
}

void check_port_blocks(struct check *check)
{
    const struct config *config = check->config;

    if (!check->pools_sound)
        return;

    const struct config_nat_rule **first_users = xcalloc(config->pools.count, sizeof(void *));

    for (size_t i = 0; i < config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];

        if (has_blocks(rule))
            check_rule(check, rule);
        if (first_users[rule->pool])
            check_sharer(check, first_users[rule->pool], rule);
        else
            first_users[rule->pool] = rule;
    }
    free(first_users);
    if (check->ports_sound && !check->report->findings[SEVERITY_ERROR].count)
        check_deterministic_ports(check);
}
