/* What is measured: rules, a number of flows, and a kind of load. */
#pragma once

#include "weir/net/address.h"

enum { RULES_MAX = 8 };

enum translation { BY_FULLNAT, BY_DNAT, BY_DSR, BY_SNAT, BY_NAT64, BY_STATIC, BY_ROUTE };

struct bench_rule {
    enum translation by;
    enum family family; /* the clients' */
    uint8_t protocol;
    bool proxied;
    const char *setting; /* one more line for its configuration, or NULL */
    bool tunnelled;      /* direct return by IPIP */
};

struct scenario {
    const char *name, *summary;
    const struct load *load;
    const struct bench_rule *rules[RULES_MAX]; /* only the soak has more than one */
    uint32_t flows;
    uint32_t mappings;            /* of a static rule */
    uint32_t firewall_rules;      /* of which only the last matches */
    unsigned workers;             /* 0 is one */
    unsigned misdirected_percent; /* of packets come to a worker that must hand them off */
    bool mixed_sizes;
    bool ecmp;         /* the servers' route has two gateways */
    bool spread;       /* forged SYNs go to any port of a protected /16 */
    bool traced;       /* a trace runs that matches none of it */
    bool cold;         /* frames are in no cache when they arrive */
    bool only_by_name; /* too long for a default run */
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

static inline bool rule_is_service(const struct bench_rule *rule)
{
    return rule->by == BY_FULLNAT || rule->by == BY_DNAT || rule->by == BY_DSR;
}
