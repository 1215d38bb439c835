/* Who may share the addresses and ports of pools. */
#include <stdlib.h>

#include "check.h"

/* The first user of a pool that owns whole ports, and the first that shares them by destination. */
struct pool_users {
    const struct config_nat_rule *owner;
    const char *sharer_noun, *sharer_name;
};

/* Port ranges, as Fenwick trees of their ends. */
struct port_counter {
    int firsts[UINT16_MAX + 1], lasts[UINT16_MAX + 1];
};

/* The pools that have the address which a sweep has come to. */
struct sweep {
    const struct config_pool *pools;
    const struct pool_users *users;
    struct port_counter owned, used;
};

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
    const struct pool_users *other_users = &users[other - check->config->pools.items];

    if (!rule || owned->ports.first > other->ports.last || other->ports.first > owned->ports.last)
        return;
    if (other_users->sharer_name)
        refuse(
            check, AT(rule, "pool"),
            "rule %s maps endpoint-independently, so it must own the ports of pool %s, but %s %s "
            "uses them too; give each a pool with its own addresses or ports, or set "
            "mapping: per-destination",
            quote(rule->name).text, quote(owned->name).text, other_users->sharer_noun,
            quote(other_users->sharer_name).text);
    else if (other_users->owner && owned > other)
        refuse(check, AT(rule, "pool"),
               "pools %s and %s have an address and ports in common; let the rules share one pool",
               quote(owned->name).text, quote(other->name).text);
}

static const struct config_pool *claimant(const struct claim *claim)
{
    return (const void *)((const char *)claim->spot.owner - offsetof(struct config_pool, place));
}

static void tree_add(int *tree, unsigned port, int change)
{
    for (; port <= UINT16_MAX; port += port & -port)
        tree[port] += change;
}

static int tree_sum_up_to(const int *tree, unsigned port)
{
    int sum = 0;

    for (; port; port &= port - 1)
        sum += tree[port];
    return sum;
}

static void counter_add(struct port_counter *counter, struct port_range ports, int change)
{
    tree_add(counter->firsts, ports.first, change);
    tree_add(counter->lasts, ports.last, change);
}

static bool counter_overlaps(const struct port_counter *counter, struct port_range ports)
{
    return tree_sum_up_to(counter->firsts, ports.last) >
           tree_sum_up_to(counter->lasts, ports.first - 1);
}

static void sweep_count(struct sweep *sweep, const struct config_pool *pool, int change)
{
    counter_add(&sweep->used, pool->ports, change);
    if (sweep->users[pool - sweep->pools].owner)
        counter_add(&sweep->owned, pool->ports, change);
}

static bool sweep_has_conflict(const struct sweep *sweep, const struct config_pool *pool)
{
    return counter_overlaps(sweep->users[pool - sweep->pools].owner ? &sweep->used : &sweep->owned,
                            pool->ports);
}

static bool ends_before(const struct claim *a, const struct claim *b)
{
    return a->group == b->group ? a->last < b->first : a->group < b->group;
}

/* Only a claim that is sure to be refused is compared with all before it, to name the others. */
static void sweep_addresses(struct check *check, const struct pool_users *users,
                            struct claims starts)
{
    struct claims ends = {xmemdup(starts.items, starts.count, sizeof(struct claim)), starts.count};
    struct sweep *sweep = xcalloc(1, sizeof(*sweep));
    const struct claim *end = ends.items;

    sweep->pools = check->config->pools.items;
    sweep->users = users;
    for (size_t i = 0; i < ends.count; i++)
        ends.items[i].first = ends.items[i].last;
    claims_sort(&starts);
    claims_sort(&ends);
    for (size_t i = 0; i < starts.count && !report_is_full(check->report, SEVERITY_ERROR); i++) {
        const struct claim *claim = &starts.items[i];

        for (; ends_before(end, claim); end++)
            sweep_count(sweep, claimant(end), -1);

        size_t suspects = sweep_has_conflict(sweep, claimant(claim)) ? i : 0;

        for (const struct claim *other = starts.items; other < starts.items + suspects; other++) {
            if (ends_before(other, claim))
                continue;
            check_common_ports(check, users, claimant(other), claimant(claim));
            check_common_ports(check, users, claimant(claim), claimant(other));
        }
        sweep_count(sweep, claimant(claim), 1);
    }
    free(sweep);
    free(ends.items);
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
        if (users[i].owner || users[i].sharer_name)
            claim_pool(&config->pools.items[i], &claims);
    }
    sweep_addresses(check, users, claims);
    free(claims.items);
    free(users);
}
