/* A scenario with its numbers and addresses settled, and the configuration for it. */
#pragma once

#include <rte_cycles.h>

#include "weir/base/error.h"
#include "weir/policy/account.h"

#include "packet.h"
#include "scenario.h"

/* Clients are behind one router, and servers behind another. */
#define CLIENTS RTE_IPV4(10, 0, 0, 0)
#define FORGERS RTE_IPV4(10, 128, 0, 0)
#define BACKENDS RTE_IPV4(172, 16, 0, 0)
#define DIRECT_BACKENDS RTE_IPV4(172, 17, 0, 1) /* for direct return, on the servers' link */

enum { SERVER_PORT = 80, BACKEND_PORT = 8080, BACKEND_COUNT = 16, FORGER_BITS = 23 };
/* For every state in which a scenario leaves flows. */
enum { TIMEOUT_S = 120 };
#define TIMEOUT_US ((uint64_t)TIMEOUT_S * US_PER_S)

/* Of weir's port on each side, and of the router beyond it. */
extern const struct mac port_macs[SIDES], router_macs[SIDES];

static inline struct mac backend_mac(uint32_t address)
{
    return (struct mac){{2, 0, 0, 0, 2, address - DIRECT_BACKENDS}};
}

/* weir's own address among those. */
#define DIRECT_PORT (DIRECT_BACKENDS + 200)

struct addresses {
    uint32_t first, count;
};

struct rule_layout {
    const struct bench_rule *rule;
    enum family families[SIDES];
    struct addresses clients, servers;
    struct addresses sources; /* what weir may put in the clients' place; perhaps none */
};

struct layout {
    const struct scenario *scenario;
    uint32_t flows, capacity;
    struct rule_layout rules[RULES_MAX];
    unsigned rule_count;
    bool has_family[SIDES][FAMILIES]; /* tables for IPv6 take memory once any address has it */
    bool has_direct_return;
    unsigned revision; /* each has other timeouts and routes */
};

struct layout layout_of(const struct scenario *scenario, uint32_t flows);
/* Its two ports sort in the order of the sides. NULL if it does not load. */
struct config *layout_config(const struct layout *layout, struct error *error);
