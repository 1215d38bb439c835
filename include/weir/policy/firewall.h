/* The firewall's rules, and finding the first that a connection matches. */
#pragma once

#include "weir/net/tuple.h"

enum { FIREWALL_RULES_MAX = 16000 };

/* A reload can bring as many new rules as it takes away. Id 0 is no rule. */
enum { FIREWALL_IDS = 2 * FIREWALL_RULES_MAX + 1 };

struct firewall_rule {
    char *name;      /* or its number, from 1 */
    struct addr key; /* by which the next snapshot knows it again */
    uint16_t id;     /* of its counter */
    bool allows, names_source;
};

struct firewall {
    struct firewall_rule *rules;
    uint32_t rule_count;
    struct firewall_index *index;
    uint64_t digest;
    const struct firewall_rule *by_id[FIREWALL_IDS];
};

/* A connection as the rules see it: between two of weir's ports, and its ends' real addresses. */
struct crossing {
    unsigned from, to;
    const struct addr *src, *dst;
    uint32_t protocol;
    be16 port;                    /* the destination's */
    const struct addr *nat64_dst; /* the destination as its IPv6 client names it, or NULL */
};

/* NULL if no rule matches. */
const struct firewall_rule *firewall_match(const struct firewall *firewall,
                                           const struct crossing *crossing);
/* Whether any rule applies between the ports, in either direction. The firewall may be NULL. */
bool firewall_spans(const struct firewall *firewall, unsigned port, unsigned other);
/* Destinations that give the same number are matched by the same rules. */
uint32_t firewall_destination_class(const struct firewall *firewall, const struct addr *dst);

/* The rule may be NULL. */
static inline bool firewall_denies(const struct firewall_rule *rule)
{
    return rule && !rule->allows;
}

static inline uint16_t firewall_rule_id(const struct firewall_rule *rule)
{
    return rule ? rule->id : 0;
}

/* NULL for id 0, for a rule that has gone, and without a firewall. */
static inline const char *firewall_rule_name(const struct firewall *firewall, uint16_t id)
{
    return firewall && firewall->by_id[id] ? firewall->by_id[id]->name : NULL;
}
