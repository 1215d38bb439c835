/* One worker's flows: records, their index and their timers. */
#pragma once

#include <rte_common.h>

#include "weir/flow/record.h"
#include "weir/flow/tag_index.h"
#include "weir/flow/wheel.h"
#include "weir/net/wire.h"

struct wide_addresses {
    struct addr src, dst;
};

/* A wheel for each class, and one for the host's unanswered flows. */
enum { HOST_WHEEL = FLOW_CLASSES, FLOW_WHEELS };

/* In a value of the index: it is the engine's number for a stub, and not a record's. */
#define INDEX_STUB (1u << 31)

/* Workers with stubs read the first members, so those that change have cache lines apart. */
struct flow_table {
    alignas(64) struct flow *records;
    struct wide_addresses (*wide)[SIDES]; /* by record, where IPv6 is configured */
    struct tag_index index;               /* gives a record's number and a side */
    uint64_t secrets[6];                  /* of the hash: CRC's collisions would survive any seed */
    struct link *links;
    uint32_t size;
    alignas(64) uint32_t extent; /* no record from here on has ever been used */
    uint32_t first_free;         /* through `links`, or WHEEL_NONE */
    struct wheel wheels[FLOW_WHEELS];
};

size_t flow_table_bytes(uint32_t size, uint32_t stubs, bool ipv6);
bool flow_table_create(struct flow_table *table, uint32_t size, uint32_t stubs, int socket,
                       struct random *random);
bool flow_table_add_ipv6(struct flow_table *table, int socket);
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

static inline struct match flow_table_match(const struct flow_table *table, uint32_t value)
{
    return (struct match){&table->records[value / SIDES], value % SIDES};
}

/* A tuple where it lies, in a header or in a `struct tuple`. */
struct flow_key {
    const void *src, *dst, *ports;
    uint8_t protocol;
    enum family family;
};

static __rte_always_inline struct flow_key tuple_key(const struct tuple *tuple, enum family family)
{
    return (struct flow_key){addr_wire(&tuple->src, family), addr_wire(&tuple->dst, family),
                             &tuple->src_port, tuple->protocol, family};
}

static inline uint64_t flow_key_narrow_addresses(struct flow_key key)
{
    be32 addresses[] = {*(const any_u32 *)key.src, *(const any_u32 *)key.dst};

    return *(const any_u64 *)addresses;
}

static inline struct hash_slot flow_table_slot(const struct flow_table *table, struct flow_key key)
{
    const uint64_t *secrets = table->secrets;
    const any_u64 *src = key.src, *dst = key.dst;
    uint64_t addresses = key.family == IPV4
                             ? flow_key_narrow_addresses(key)
                             : hash_fold(src[0] ^ secrets[2], src[1] ^ secrets[3]) ^
                                   hash_fold(dst[0] ^ secrets[4], dst[1] ^ secrets[5]);
    uint64_t hash = hash_fold(addresses ^ secrets[0], *(const any_u32 *)key.ports ^ secrets[1]);

    /* After one round, the ports of an unlucky pair of addresses would crowd a few buckets. */
    return tag_index_slot(&table->index, (hash + key.protocol) * GOLDEN_RATIO_64);
}

/* Compares all but the protocol and the family. */
static inline bool flow_has_endpoints(const struct flow_table *table, struct match match,
                                      struct flow_key key)
{
    const struct short_tuple *narrow = &match.flow->tuples[match.side];

    if (*(const any_u32 *)key.ports != *(const any_u32 *)&narrow->src_port)
        return false;
    if (key.family == IPV4)
        return flow_key_narrow_addresses(key) == *(const any_u64 *)&narrow->src;

    const struct wide_addresses *wide = &table->wide[flow_number(table, match.flow)][match.side];

    return !memcmp(key.src, &wide->src, sizeof(wide->src)) &&
           !memcmp(key.dst, &wide->dst, sizeof(wide->dst));
}

struct hash_slot flow_table_slot_of(const struct flow_table *table, const struct tuple *tuple);
/* For a tuple whose place is known. */
struct match flow_table_find_at(const struct flow_table *table, const struct tuple *tuple,
                                struct hash_slot place);
struct match flow_table_find(const struct flow_table *table, const struct tuple *tuple);
/* Makes a later lookup or insertion of the tuple quicker. */
void flow_table_prefetch(const struct flow_table *table, const struct tuple *tuple);

static inline struct addr flow_source(const struct flow_table *table, const struct flow *flow,
                                      enum side side)
{
    return flow_family(flow, side) == IPV6 ? table->wide[flow_number(table, flow)][side].src
                                           : addr_from_ipv4(flow->tuples[side].src);
}

static inline struct tuple flow_tuple(const struct flow_table *table, const struct flow *flow,
                                      enum side side)
{
    const struct short_tuple *narrow = &flow->tuples[side];
    struct tuple tuple = {flow_source(table, flow, side),
                          flow_family(flow, side) == IPV6
                              ? table->wide[flow_number(table, flow)][side].dst
                              : addr_from_ipv4(narrow->dst),
                          .protocol = flow->protocol};

    tuple_set_ports(&tuple, narrow->src_port, narrow->dst_port);
    return tuple;
}

/* False if the tuple is IPv6 and the table has no room for such. */
bool flow_set_tuple(struct flow_table *table, struct flow *flow, enum side side,
                    const struct tuple *tuple);
/* Sets the tuple, which must be absent from the index, and indexes it. */
bool flow_index(struct flow_table *table, struct flow *flow, enum side side,
                const struct tuple *tuple);
void flow_unindex(struct flow_table *table, const struct flow *flow, enum side side);

/* The same two, for a constant family and a known place. */
static __rte_always_inline bool flow_set_tuple_of(struct flow_table *table, struct flow *flow,
                                                  enum side side, const struct tuple *tuple,
                                                  enum family family)
{
    unsigned flags = flow->flags & ~(FLOW_IPV6 << side);

    if (family == IPV6 && !__atomic_load_n(&table->wide, __ATOMIC_ACQUIRE))
        return false;
    flow->tuples[side] = (struct short_tuple){addr_ipv4(&tuple->src), addr_ipv4(&tuple->dst),
                                              tuple->src_port, tuple->dst_port};
    flow->protocol = tuple->protocol;
    if (family == IPV6) {
        flags |= FLOW_IPV6 << side;
        table->wide[flow_number(table, flow)][side] =
            (struct wide_addresses){tuple->src, tuple->dst};
    }
    flow->flags = flags;
    return true;
}

static __rte_always_inline bool flow_index_at(struct flow_table *table, struct flow *flow,
                                              enum side side, const struct tuple *tuple,
                                              struct hash_slot slot, enum family family)
{
    if (!flow_set_tuple_of(table, flow, side, tuple, family))
        return false;
    tag_index_add(&table->index, slot, flow_number(table, flow) * SIDES + side);
    return true;
}
