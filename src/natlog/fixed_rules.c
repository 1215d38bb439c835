/* Describes a configuration's deterministic and static NAT rules, and answers from that. */
#include "weir/natlog/fixed_rules.h"

#include "weir/base/alloc.h"
#include "weir/net/rewrite.h"

#include "line.h"

static json_t *describe_deterministic(const struct config *config)
{
    bool *standby = xcalloc(config->pools.count, sizeof(*standby));
    json_t *pools = pools_describe(config, standby), *list = json_array(), *pool;
    const char *name;

    json_object_foreach(pools, name, pool) {
        if (json_object_get(pool, "deterministic"))
            json_array_append(list, pool);
    }
    json_decref(pools);
    free(standby);
    return list;
}

static json_t *describe_static(const struct config *config)
{
    json_t *list = json_array();

    for (size_t i = 0; i < config->static_rules.count; i++) {
        const struct static_options *rule = &config->static_rules.items[i].options;

        json_array_append_new(list,
                              json_pack("{ss ss sb}", "inside", prefix_text(&rule->inside).text,
                                        "outside", prefix_text(&rule->outside).text,
                                        "checksum_neutral", rule->checksum_neutral));
    }
    return list;
}

/* The log's file counts, since with one a connection may go on in another host's range. */
json_t *fixed_rules_describe(const struct config *config)
{
    return json_pack("{so so ss*}", "pools", describe_deterministic(config), "static",
                     describe_static(config), "log", config->nat_log.file);
}

bool fixed_rules_exist(const json_t *rules)
{
    return json_array_size(json_object_get(rules, "pools")) ||
           json_array_size(json_object_get(rules, "static"));
}

const char *fixed_rules_log(const json_t *rules)
{
    return json_string_value(json_object_get(rules, "log"));
}

/* By its port, or without one as an inside address. */
static bool find_deterministic(const json_t *rules, const struct endpoint *asked,
                               struct port_block *block)
{
    const json_t *pools = json_object_get(rules, "pools");
    bool found = false;

    for (size_t i = 0; !found && i < json_array_size(pools); i++) {
        struct deterministic *plan = pool_line_plan(json_array_get(pools, i));

        found = plan && (asked->port ? deterministic_by_port(plan, &asked->addr, asked->port, block)
                                     : deterministic_by_host(plan, &asked->addr, block));
        free(plan);
    }
    return found;
}

bool fixed_rules_find(const json_t *rules, const struct endpoint *public, struct port_block *block)
{
    const json_t *list = json_object_get(rules, "static");

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *rule = json_array_get(list, i);
        struct prefix inside, outside;

        if (prefix_parse(member_text(rule, "outside"), &outside) &&
            prefix_contains(&outside, &public->addr) &&
            prefix_parse(member_text(rule, "inside"), &inside)) {
            *block = (struct port_block){{public->addr, 128}, public->addr, {0, UINT16_MAX}};
            return addr_move(&block->host.addr, &inside,
                             json_is_true(json_object_get(rule, "checksum_neutral")));
        }
    }
    return public->port && find_deterministic(rules, public, block);
}

bool fixed_rules_find_range(const json_t *rules, const struct addr *inside,
                            struct port_block *block)
{
    return find_deterministic(rules, &(struct endpoint){.addr = *inside}, block);
}
