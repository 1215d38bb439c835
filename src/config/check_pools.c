/* Pools, and who may share their addresses and ports. */
#include <stdlib.h>

#include "check.h"

/* The first user of a pool that owns whole ports, and the first that shares them by destination. */
struct pool_users {
    const struct config_nat_rule *owner;
    const char *sharer_noun, *sharer_name;
};

static bool has_family(struct address_ranges ranges, enum family family)
{
    for (size_t i = 0; i < ranges.count; i++) {
        if (addr_family(&ranges.items[i].first) == family)
            return true;
    }
    return false;
}

bool pool_has_family(const struct config_pool *pool, enum family family)
{
    for (size_t i = 0; i < pool_share_count(pool); i++) {
        if (!has_family(pool_share(pool, i, NO_NODE).addresses, family))
            return false;
    }
    return true;
}

struct spot pool_spot(const struct config_pool *pool, size_t share, size_t range)
{
    return pool->shares.count ? AT_ITEM(pool, "nodes", share) : AT_ITEM(pool, "addresses", range);
}

void claim_pool(const struct config_pool *pool, struct claims *claims)
{
    for (size_t i = 0; i < pool_share_count(pool); i++) {
        struct address_ranges ranges = pool_share(pool, i, NO_NODE).addresses;

        for (size_t j = 0; j < ranges.count; j++) {
            struct claim claim = claim_range(&ranges.items[j]);

            claim.noun = "an address of pool";
            claim.name = pool->name;
            claim.spot = pool_spot(pool, i, j);
            *APPEND(*claims) = claim;
        }
    }
}

static bool check_pool_form(struct check *check, const struct config_pool *pool)
{
    if (pool->addresses.count && pool->shares.count)
        return refuse(check, AT(pool, "nodes"),
                      "a pool takes \"addresses\" or \"nodes\", not both");
    return pool->addresses.count || pool->shares.count ||
           refuse(check, AT(pool, NULL), "a pool needs \"addresses\"%s",
                  config_has_cluster(check->config) ? " or \"nodes\"" : "");
}

void check_pools(struct check *check)
{
    size_t entries = 0, addresses = 0;

    for (size_t i = 0; check->pools_sound && i < check->config->pools.count; i++) {
        const struct config_pool *pool = &check->config->pools.items[i];
        struct claims claims = {0};

        check->pools_sound = check_pool_form(check, pool);
        claim_pool(pool, &claims);
        entries += claims.count;
        for (size_t j = 0; j < claims.count; j++)
            addresses += claims.items[j].last - claims.items[j].first + 1;
        if (entries > POOL_ENTRIES_MAX || addresses > POOL_ADDRESSES_MAX)
            check->pools_sound =
                refuse(check, AT(pool, "addresses"),
                       "more than the limit of %d addresses or %d entries over all pools",
                       POOL_ADDRESSES_MAX, POOL_ENTRIES_MAX);
        claims_settle(check, &claims, refuse_overlap);
    }
}

static void note_sharer(struct pool_users *users, const char *noun, const char *name)
{
    if (!users->sharer_name) {
        users->sharer_noun = noun;
        users->sharer_name = name;
    }
}

static struct pool_users *find_pool_users(const struct config *config)
{
    struct pool_users *users = xcalloc(config->pools.count, sizeof(*users));

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        if (service->pool != INDEX_NONE && mode_translates(service->options.mode))
            note_sharer(&users[service->pool], "service", service->name);
    }
    for (size_t i = 0; i < config->nat_rules.count; i++) {
        const struct config_nat_rule *rule = &config->nat_rules.items[i];

        if (rule->options.mapping == MAPPING_PER_DESTINATION)
            note_sharer(&users[rule->pool], "per-destination rule", rule->name);
        else if (!users[rule->pool].owner)
            users[rule->pool].owner = rule;
    }
    return users;
}

/* Both pools have some address in common. They may be the same pool. */
static void check_common_ports(struct check *check, const struct pool_users *users,
                               const struct config_pool *owned, const struct config_pool *other)
{
    const struct config_nat_rule *rule = users[owned - check->config->pools.items].owner;
    const struct pool_users *rivals = &users[other - check->config->pools.items];

    if (!rule || owned->ports.first > other->ports.last || other->ports.first > owned->ports.last)
        return;
    if (rivals->sharer_name)
        refuse(
            check, AT(rule, "pool"),
            "rule %s maps endpoint-independently, so it must own the ports of pool %s, but %s %s "
            "uses them too; give each a pool with its own addresses or ports, or set "
            "mapping: per-destination",
            quote(rule->name).text, quote(owned->name).text, rivals->sharer_noun,
            quote(rivals->sharer_name).text);
    else if (rivals->owner && owned > other)
        refuse(check, AT(rule, "pool"),
               "pools %s and %s have an address and ports in common; let the rules share one pool",
               quote(owned->name).text, quote(other->name).text);
}

static const struct config_pool *claimant(const struct claim *claim)
{
    return (const void *)((const char *)claim->spot.owner - offsetof(struct config_pool, place));
}

void check_pool_sharing(struct check *check)
{
    const struct config *config = check->config;
    struct claims claims = {0};

    if (!check->pools_sound || !config->nat_rules.count)
        return;

    struct pool_users *users = find_pool_users(config);

    for (size_t i = 0; i < config->pools.count; i++) {
        check_common_ports(check, users, &config->pools.items[i], &config->pools.items[i]);
        claim_pool(&config->pools.items[i], &claims);
    }
    claims_sort(&claims);
    /* Visits only the pairs that overlap, which the limit on entries keeps few enough. */
    for (size_t i = 0; i < claims.count && !report_is_full(check->report, SEVERITY_ERROR); i++) {
        const struct claim *a = &claims.items[i], *end = claims.items + claims.count;

        for (const struct claim *b = a + 1; b < end && b->group == a->group && b->first <= a->last;
             b++) {
            check_common_ports(check, users, claimant(a), claimant(b));
            check_common_ports(check, users, claimant(b), claimant(a));
        }
    }
    free(claims.items);
    free(users);
}
