/* What is measured: a rule, a number of flows, and a kind of load. */
#pragma once

#include <rte_ip.h>

#include "rig.h"

/* The network of every scenario. Clients are behind one router, and servers behind another. */
#define CLIENTS RTE_IPV4(10, 0, 0, 0)
#define FORGERS RTE_IPV4(10, 128, 0, 0)
#define POOL RTE_IPV4(100, 64, 0, 0)
#define BACKENDS RTE_IPV4(172, 16, 0, 0)
#define SERVERS RTE_IPV4(203, 0, 113, 0) /* the first is also the service's address */

enum { SERVER_PORT = 80, BACKEND_PORT = 8080, BACKEND_COUNT = 16, FORGER_BITS = 23 };

struct addresses {
    uint32_t first, count;
};

/* A scenario with its numbers settled. */
struct layout {
    const struct scenario *scenario;
    uint32_t flows, capacity;
    uint32_t clients, servers; /* how many addresses they use */
    struct addresses sources;  /* what weir may put in the clients' place */
    struct addresses backends; /* likewise for the servers; none if it leaves them alone */
    bool stateless;
};

struct traffic;

struct load {
    const char *unit; /* what one timed packet stands for */
    bool once;        /* it ends when each flow has had one packet */
    bool (*prepare)(struct traffic *traffic);
    bool (*batch)(struct traffic *traffic);
    bool (*conclude)(struct traffic *traffic);
};

struct scenario {
    const char *name, *summary;
    const struct load *load;
    /* Writes the rule's part of the configuration, and completes the layout. */
    void (*rule)(FILE *out, struct layout *layout);
    const char *setting; /* one more line for the rule, or NULL */
    enum family family;
    uint8_t protocol;
    uint32_t flows, mappings;
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

/* Completes the layout from its scenario and flows, and returns a configuration to free. */
char *scenario_lay_out(struct layout *layout);
