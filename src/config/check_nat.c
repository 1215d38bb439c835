/* Pools, and stateful and stateless NAT rules. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { NPTV6_LENGTH_MAX = 64 };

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

static void claim_pool(const struct config_pool *pool, struct claims *claims)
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

static void check_nat64_prefix(struct check *check, const struct config_nat_rule *rule)
{
    const struct prefix *prefix = &rule->options.prefix;
    unsigned length = prefix->length;

    if (addr_family(&prefix->addr) != IPV6 ||
        (length != 96 && (length < 32 || length > 64 || length % 8)))
        refuse(check, AT(rule, "prefix"),
               "prefix: NAT64 takes an IPv6 prefix of length 32, 40, 48, 56, 64 or 96");
    else if (prefix->addr.bytes[8])
        refuse(check, AT(rule, "prefix"), "prefix: bits 64 to 71 must be zero (RFC 6052)");
}

static void check_nat_rule(struct check *check, const struct config_nat_rule *rule)
{
    const struct config_pool *pool = &check->config->pools.items[rule->pool];
    const struct nat_options *options = &rule->options;
    bool needed[FAMILIES] = {[IPV4] = options->nat64};

    if (options->nat64)
        check_nat64_prefix(check, rule);
    else if (!rule->from.count)
        refuse(check, AT(rule, "from"), "from: give at least one");
    for (size_t i = 0; i < rule->from.count; i++) {
        enum family family = addr_family(&rule->from.items[i].addr);

        if (!options->nat64)
            needed[family] = true;
        else if (family == IPV4)
            refuse(check, AT_ITEM(rule, "from", i), "from: the clients of NAT64 are IPv6");
    }
    for (enum family family = IPV4; check->pools_sound && family < FAMILIES; family++) {
        if (needed[family] && !pool_has_family(pool, family))
            refuse(check, AT(rule, "pool"), "pool %s has no %s address", quote(pool->name).text,
                   family_word(family));
    }
    if (options->mapping == MAPPING_PER_DESTINATION &&
        options->filtering != FILTERING_ADDRESS_AND_PORT_DEPENDENT)
        refuse(check, AT(rule, "filtering"), "this filtering needs mapping: endpoint-independent");
}

/* The longest prefix wins: snat's source, NAT64's destination. Only `out` and `from` break a tie.
 */
static void claim_sources(const struct config_nat_rule *rule, struct claims *claims)
{
    const struct nat_options *options = &rule->options;
    const struct prefix everyone = {0};

    for (size_t i = 0; i < rule->from.count || (i == 0 && options->nat64); i++) {
        const struct prefix *from = rule->from.count ? &rule->from.items[i] : &everyone;
        const struct prefix *matched = options->nat64 ? &options->prefix : from;
        struct claim claim = options->nat64 ? claim_prefix(from) : (struct claim){0};

        claim.key = matched->addr;
        claim.group = options->out << 9 | options->nat64 << 8 | matched->length;
        claim.noun = "rule";
        claim.name = rule->name;
        claim.spot = rule->from.count ? AT_ITEM(rule, "from", i) : AT(rule, "prefix");
        *APPEND(*claims) = claim;
    }
}

static void refuse_between_owners(struct check *check, const struct claim *earlier,
                                  const struct claim *later)
{
    if (earlier->spot.owner != later->spot.owner)
        refuse_overlap(check, earlier, later);
}

void check_nat_rules(struct check *check)
{
    const struct config_nat_rule *rules = check->config->nat_rules.items;
    struct claims claims = {0};

    for (size_t i = 0; i < check->config->nat_rules.count; i++) {
        check_nat_rule(check, &rules[i]);
        claim_sources(&rules[i], &claims);
        for (size_t j = 0; rules[i].options.nat64 && !rules[j].options.nat64; j++) {
            if (!strcmp(rules[i].name, rules[j].name))
                refuse(check, AT(&rules[i], NULL), "an snat rule is named %s too",
                       quote(rules[i].name).text);
        }
    }
    claims_settle(check, &claims, refuse_between_owners);
}

static bool check_static_rule(struct check *check, const struct config_static_rule *rule)
{
    const struct prefix *inside = &rule->options.inside, *outside = &rule->options.outside;

    if (addr_family(&inside->addr) != addr_family(&outside->addr) ||
        inside->length != outside->length)
        return refuse(check, AT(rule, "outside"), "outside: %s is not of the family and size of %s",
                      prefix_text(outside).text, prefix_text(inside).text);
    if (!addr_is_unicast(&inside->addr) || !addr_is_unicast(&outside->addr))
        return refuse(check, AT(rule, NULL), "static NAT takes only unicast addresses");
    if (prefix_overlaps(inside, outside))
        return refuse(check, AT(rule, "outside"), "outside: it is the same as inside");
    if (rule->options.checksum_neutral && inside->length > NPTV6_LENGTH_MAX)
        return refuse(check, AT(rule, "checksum-neutral"),
                      "checksum-neutral needs IPv6 prefixes of length %d or less",
                      NPTV6_LENGTH_MAX);
    return true;
}

/* Pools may share addresses among themselves. */
static void refuse_unless_pools(struct check *check, const struct claim *earlier,
                                const struct claim *later)
{
    if (!earlier->spot.index || !later->spot.index)
        refuse_overlap(check, earlier, later);
}

void check_static_rules(struct check *check)
{
    const struct config *config = check->config;
    struct claims insides = {0}, outsides = {0};

    for (size_t i = 0; i < config->static_rules.count; i++) {
        const struct config_static_rule *rule = &config->static_rules.items[i];
        struct claim inside = claim_prefix(&rule->options.inside);
        struct claim outside = claim_prefix(&rule->options.outside);

        if (!check_static_rule(check, rule))
            continue;
        inside.group += rule->options.out * FAMILIES;
        inside.noun = outside.noun = "static-nat rule";
        inside.name = outside.name = rule->name;
        inside.spot = AT(rule, "inside");
        outside.spot = AT(rule, "outside");
        *APPEND(insides) = inside;
        *APPEND(outsides) = outside;
    }
    for (size_t i = 0; check->pools_sound && i < config->pools.count; i++)
        claim_pool(&config->pools.items[i], &outsides);
    claims_settle(check, &insides, refuse_overlap);
    claims_settle(check, &outsides, refuse_unless_pools);
}
