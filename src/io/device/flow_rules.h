/* Rules in a card that give the host's traffic a receive queue which no service shares. */
#pragma once

#include "weir/base/error.h"
#include "weir/policy/snapshot.h"

struct flow_rule;

/* All zero has no rules. */
struct flow_rules {
    struct flow_rule *items;
    size_t count;
    bool by_protocol; /* on i40e, a rule for an address alone matches neither TCP nor UDP */
    bool lacp;        /* a bond takes its frames from any queue */
};

/* False if the driver of a configured DPDK port has no rules of any kind. */
bool flow_rules_are_offered(uint16_t port);
/* Leaves the rules alone that stay the same. If the card refuses one, it is left with none. */
bool flow_rules_follow(struct flow_rules *rules, uint16_t port, uint16_t queue,
                       const struct snapshot *snapshot, unsigned device, struct error *error);
void flow_rules_clear(struct flow_rules *rules, uint16_t port);
/* For rules that the driver has freed by itself. */
void flow_rules_forget(struct flow_rules *rules);
