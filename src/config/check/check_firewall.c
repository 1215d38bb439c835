/* Checks firewall rules, and warns of those that cannot match what they seem to. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

static void check_action(struct check *check, const struct config_firewall_rule *rule)
{
    if (rule->allow.count && rule->deny.count)
        refuse(check, AT(rule, "deny"),
               "deny: a firewall rule has \"allow\" or \"deny\"; write two rules, in the order "
               "in which they should apply");
    else if (!rule->allow.count && !rule->deny.count)
        refuse(check, AT(rule, NULL), "a firewall rule needs \"allow\" or \"deny\"");
}

static int compare_names(const void *left, const void *right)
{
    const struct config_firewall_rule *a = left, *b = right;
    int order = strcmp(a->name, b->name);

    return order ? order : place_compare(a->place, b->place);
}

static void check_names(struct check *check)
{
    const struct config *config = check->config;
    LIST(struct config_firewall_rule) named = {0};

    for (size_t i = 0; i < config->firewall.count; i++) {
        const struct config_firewall_rule *rule = &config->firewall.items[i];

        if (rule->name && !rule->name[strspn(rule->name, "0123456789")])
            refuse(check, AT(rule, "name"), "name: a number would pass for another rule's");
        else if (rule->name)
            *APPEND(named) = *rule;
    }
    SORT(named, compare_names);
    for (size_t i = 1; i < named.count; i++)
        if (!strcmp(named.items[i - 1].name, named.items[i].name))
            refuse(check, AT(&named.items[i], "name"), "name: the rule on line %u is %s too",
                   named.items[i - 1].place.line, quote(named.items[i].name).text);
    free(named.items);
}

/* Gives the length of each prefix that is translated before a rule sees it. */
static struct prefix_table *map_outside(const struct config *config)
{
    LIST(struct prefix_entry) entries = {0};

    for (size_t i = 0; i < config->services.count; i++)
        for (size_t j = 0; j < config->services.items[i].listen.count; j++)
            *APPEND(entries) =
                (struct prefix_entry){{config->services.items[i].listen.items[j].addr, 128}, 128};
    for (size_t i = 0; i < config->static_rules.count; i++) {
        const struct prefix *outside = &config->static_rules.items[i].options.outside;

        *APPEND(entries) = (struct prefix_entry){*outside, outside->length};
    }

    struct prefix_table *table = prefix_table_build(entries.items, entries.count);

    free(entries.items);
    return table;
}

static void check_destinations(struct check *check, const struct config_firewall_rule *rule,
                               const struct prefix_table *outside)
{
    for (size_t i = 0; i < rule->destination.count; i++) {
        const struct prefix *prefix = &rule->destination.items[i];

        if (prefix_table_find(outside, &prefix->addr) <= prefix->length) {
            warn(check, AT_ITEM(rule, "destination", i),
                 "destination: %s is translated before the rules see it, so it never matches; "
                 "name the backend's or the inside host's own address",
                 prefix_text(prefix).text);
            return;
        }
    }
}

void check_firewall(struct check *check)
{
    const struct config *config = check->config;
    struct prefix_table *outside = config->firewall.count ? map_outside(config) : NULL;
    size_t entries = 0;

    for (size_t i = 0; i < config->firewall.count && entries <= FIREWALL_ENTRIES_MAX; i++) {
        const struct config_firewall_rule *rule = &config->firewall.items[i];

        check_action(check, rule);
        check_destinations(check, rule, outside);
        entries += rule->from.count + rule->to.count + rule->source.count +
                   rule->destination.count + rule->allow.count + rule->deny.count;
        if (entries > FIREWALL_ENTRIES_MAX)
            refuse(check, AT(rule, NULL),
                   "firewall: with this rule, the rules list more than the limit of %d ports, "
                   "prefixes and protocols",
                   FIREWALL_ENTRIES_MAX);
    }
    check_names(check);
    prefix_table_release(outside);
}
