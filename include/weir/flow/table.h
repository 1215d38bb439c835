/* One worker's flows: records, their index and their timers. */
#pragma once

#include "weir/flow/index.h"
#include "weir/flow/record.h"
#include "weir/flow/wheel.h"

struct wide_addresses {
    struct addr src, dst;
};

/* A wheel for each class, and one for the host's unanswered flows. */
enum { HOST_WHEEL = FLOW_CLASSES, FLOW_WHEELS };

struct flow_table {
    struct flow *records;
    struct wide_addresses (*wide)[SIDES]; /* by record, where IPv6 is configured */
    struct tuple_index index;             /* gives a record's number and a side */
    struct link *links;
    uint32_t size;
    uint32_t extent;     /* no record from here on has ever been used */
    uint32_t first_free; /* through `links`, or WHEEL_NONE */
    struct wheel wheels[FLOW_WHEELS];
};

size_t flow_table_bytes(uint32_t size, bool ipv6);
bool flow_table_create(struct flow_table *table, uint32_t size, int socket, struct random *random);
bool flow_table_add_ipv6(struct flow_table *table, int socket, struct random *random);
void flow_table_free(struct flow_table *table);

/* A zeroed record, or NULL. */
struct flow *flow_table_take(struct flow_table *table);
void flow_table_give_back(struct flow_table *table, struct flow *flow);

static inline uint32_t flow_number(const struct flow_table *table, const struct flow *flow)
{
    return flow - table->records;
}

struct match {
    struct flow *flow; /* NULL for none */
    enum side side;
};

static inline struct match flow_table_match(const struct flow_table *table, uint64_t value)
{
    return (struct match){&table->records[value / SIDES], value % SIDES};
}

static inline struct match flow_table_find(const struct flow_table *table,
                                           const struct tuple *tuple)
{
    uint64_t value = index_find(&table->index, tuple);

    return value == HASH_ABSENT ? (struct match){0} : flow_table_match(table, value);
}

static inline struct tuple flow_tuple(const struct flow_table *table, const struct flow *flow,
                                      enum side side)
{
    const struct short_tuple *narrow = &flow->tuples[side];
    struct wide_addresses addresses = {addr_from_ipv4(narrow->src), addr_from_ipv4(narrow->dst)};

    if (flow_family(flow, side) == IPV6)
        addresses = table->wide[flow_number(table, flow)][side];
    return (struct tuple){addresses.src, addresses.dst, narrow->src_port, narrow->dst_port,
                          flow->protocol};
}

/* False if the tuple is IPv6 and the table has no room for such. */
bool flow_set_tuple(struct flow_table *table, struct flow *flow, enum side side,
                    const struct tuple *tuple);
/* Sets the tuple, which must be absent from the index, and indexes it. */
bool flow_index(struct flow_table *table, struct flow *flow, enum side side,
                const struct tuple *tuple);
void flow_unindex(struct flow_table *table, const struct flow *flow, enum side side);
