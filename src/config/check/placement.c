/* On which node of a cluster each DNAT service, NAT rule and pool address is active. */
#include "check.h"

uint32_t config_service_node(const struct config *config, const struct config_service *service)
{
    if (!config_has_routed_cluster(config) || service->options.mode != MODE_DNAT)
        return NO_NODE;
    return service->active == INDEX_NONE ? 0 : service->active;
}

uint32_t config_rule_node(const struct config *config, const struct config_nat_rule *rule)
{
    if (!config_has_routed_cluster(config))
        return NO_NODE;
    return rule->active == INDEX_NONE ? 0 : rule->active;
}

uint32_t config_pool_node(const struct config *config, const struct config_pool *pool)
{
    return !config_has_routed_cluster(config) || pool->shares.count ? NO_NODE : pool->node;
}

/* Backwards, since the first rule decides, or else the first dnat service. */
void place_pools(struct config *config)
{
    struct config_pool *pools = config->pools.items;

    for (size_t i = 0; i < config->pools.count; i++)
        pools[i].node = 0;
    for (size_t i = config->services.count; i-- > 0;) {
        const struct config_service *service = &config->services.items[i];

        if (service->pool != INDEX_NONE && service->options.mode == MODE_DNAT)
            pools[service->pool].node = config_service_node(config, service);
    }
    for (size_t i = config->nat_rules.count; i-- > 0;) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];

        pools[rule->pool].node = config_rule_node(config, rule);
    }
}
