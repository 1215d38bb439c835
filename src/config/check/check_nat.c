/* Stateful and stateless NAT rules. */
#include <string.h>

#include "check.h"

enum { NPTV6_LENGTH_MAX = 64 };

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
