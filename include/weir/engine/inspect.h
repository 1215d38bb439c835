/* Looking into engines: counters from any thread, and listings on the worker's own. */
#pragma once

#include "weir/engine/engines.h"
#include "weir/flow/state.h"
#include "weir/net/tuple.h"

/* Only uint64_t members, so that they can be read and summed as an array. */
struct counters {
    uint64_t received, generated, sent, consumed, held, handed_off;
    uint64_t drops[DROP_COUNT];
    uint64_t flows_active, flows_closed; /* the second is part of the first */
    uint64_t flows_capacity, flows_created, flows_expired, flows_evicted;
    uint64_t memory_bytes;
    uint64_t stubs, mappings, port_blocks, persistent_clients;
};

/* From any thread. */
void engine_counters(const struct engine *engine, struct counters *counters);
void engines_counters(const struct engines *engines, struct counters *sum);
uint64_t counters_dropped(const struct counters *counters);
/* The counters of an id, summed over the workers. */
struct account engines_account(const struct engines *engines, uint32_t id);
uint64_t engines_service_events(const struct engines *engines, uint32_t id,
                                enum service_event event);
/* Likewise, with only the failures in `streak` since which no worker has seen it accept a flow. */
struct backend_account engines_backend_account(const struct engines *engines, uint32_t id);
/* For an id that is being reclaimed: zeroes its events and what was learned about it. */
void engines_forget_service(struct engines *engines, uint32_t id);

enum { FLOODED_NAMED_MAX = 16 };

struct flooded_servers {
    uint32_t count;
    struct addr first[FLOODED_NAMED_MAX];
};

/* Fills in a zeroed one for each protect rule, with the addresses for which `auto` is on. */
void engines_flooded_servers(const struct engines *engines, const struct snapshot *snapshot,
                             uint64_t now_ms, struct flooded_servers *by_rule);
uint64_t engines_firewall_hits(const struct engines *engines, uint16_t id);
/* Once every worker has left `before` for `now`: zeroes the counters of the rules that have gone.
 */
void engines_forget_firewall_rules(struct engines *engines, const struct snapshot *before,
                                   const struct snapshot *now);
/* Where the worker's flow records lie, for asking the kernel which node that is. */
const void *engine_flow_memory(const struct engine *engine);

struct flow_view {
    struct tuple tuples[SIDES];
    enum flow_state state;
    uint32_t id;  /* of its backend or rule */
    bool inbound; /* opened from outside, through a mapping */
    unsigned worker;
    uint32_t age_ms, idle_ms, expires_ms;
};

/* The rest run on the worker's thread, after engine_begin(). Each call does bounded work. */

enum { FLOW_PAGE = 256 };

struct flow_page {
    uint32_t cursor; /* start at zero */
    bool done;
    /* Optional. Runs on the worker, so it must be quick and touch nothing shared. */
    bool (*matches)(const void *context, const struct flow_view *flow);
    const void *context;
    bool flush; /* also end the flows, with a RST to both sides of open TCP */
    unsigned count;
    struct flow_view flows[FLOW_PAGE]; /* may be empty before the end */
};

void engine_list_flows(struct engine *engine, struct flow_page *page);

enum neighbor_state { NEIGHBOR_RESOLVING, NEIGHBOR_FAILED, NEIGHBOR_REACHABLE, NEIGHBOR_STATIC };

struct neighbor_view {
    struct addr addr;
    struct mac mac;
    uint32_t port;
    enum neighbor_state state;
    uint32_t confirmed_ms_ago;
};

/* Each worker has its own table; an answer reaches all of them. */
struct neighbor_page {
    uint32_t cursor; /* start at zero */
    bool done;
    unsigned count;
    struct neighbor_view neighbors[FLOW_PAGE];
};

void engine_list_neighbors(const struct engine *engine, struct neighbor_page *page);

struct neighbor_query {
    struct addr addr;
    uint32_t port;
    uint32_t fresh_ms;        /* it is asked unless it has answered within this time */
    uint32_t answered_ms_ago; /* the result; UINT32_MAX if it is not resolved */
};

void engine_query_neighbor(struct engine *engine, struct neighbor_query *query);

enum { DROP_EXAMPLE_BYTES = 160 };

/* The start of a packet that was dropped lately. Each reason keeps at most one a second. */
struct drop_example {
    uint64_t at_ms; /* zero if there is none */
    uint32_t size;  /* of the whole frame */
    uint32_t kept;
    uint32_t port;          /* that it came in on, or PORT_NONE */
    uint16_t firewall_rule; /* the id of the one that denied it, or 0 */
    uint8_t bytes[DROP_EXAMPLE_BYTES];
};

/* Replaces each example that is older than this worker's. */
void engine_newer_examples(const struct engine *engine, struct drop_example examples[DROP_COUNT]);

typedef void flow_observer(void *context, const struct flow_view *flow, bool opened);

/* Tells of each flow as it opens, and as its record ends. NULL removes the observer. */
void engine_observe_flows(struct engine *engine, flow_observer *observer, void *context);
