/* Gives out flow records, and finds them by tuple. */
#include "weir/flow/table.h"

#include <rte_malloc.h>

enum { HEADS = FLOW_WHEELS * WHEEL_SLOTS, FRESH_PREFETCH_DISTANCE = 8 };

size_t flow_table_bytes(uint32_t size, uint32_t stubs, bool ipv6)
{
    return size * sizeof(struct flow) + (size + (size_t)HEADS) * sizeof(struct link) +
           tag_index_bytes(size * SIDES + stubs) +
           (ipv6 ? sizeof(struct wide_addresses) * SIDES * size : 0);
}

bool flow_table_create(struct flow_table *table, uint32_t size, uint32_t stubs, int socket,
                       struct random *random)
{
    *table = (struct flow_table){
        .records =
            rte_calloc_socket("flows", size, sizeof(struct flow), sizeof(struct flow), socket),
        .links = rte_calloc_socket("links", size + HEADS, sizeof(struct link), 0, socket),
        .size = size,
        .first_free = WHEEL_NONE,
    };
    if (!table->records || !table->links)
        return false;
    for (unsigned i = 0; i < FLOW_WHEELS; i++)
        wheel_init(&table->wheels[i], table->links, size + i * WHEEL_SLOTS);
    for (unsigned i = 0; i < RTE_DIM(table->secrets); i++)
        table->secrets[i] = random_next(random);
    return tag_index_create(&table->index, size * SIDES + stubs, socket);
}

/* May run while the owner looks at the table. */
bool flow_table_add_ipv6(struct flow_table *table, int socket)
{
    if (!table->wide)
        __atomic_store_n(
            &table->wide,
            rte_calloc_socket("addresses", table->size, sizeof(*table->wide), 0, socket),
            __ATOMIC_RELEASE);
    return table->wide != NULL;
}

void flow_table_free(struct flow_table *table)
{
    tag_index_free(&table->index);
    rte_free(table->records);
    rte_free(table->wide);
    rte_free(table->links);
}

static inline void prefetch_record(const struct flow_table *table, uint32_t number)
{
    if (number >= table->size)
        return;
    __builtin_prefetch(&table->records[number], 1);
    __builtin_prefetch((const char *)&table->records[number + 1] - 1, 1);
    __builtin_prefetch(&table->links[number], 1);
}

struct flow *flow_table_take(struct flow_table *table)
{
    uint32_t number = table->first_free;

    if (number != WHEEL_NONE) {
        table->first_free = table->links[number].next;
        prefetch_record(table, table->first_free);
    } else if (table->extent < table->size) {
        number = table->extent++;
        prefetch_record(table, number + FRESH_PREFETCH_DISTANCE);
    } else {
        return NULL;
    }
    table->records[number] = (struct flow){0};
    return &table->records[number];
}

void flow_table_give_back(struct flow_table *table, struct flow *flow)
{
    table->links[flow_number(table, flow)].next = table->first_free;
    table->first_free = flow_number(table, flow);
}

static __rte_always_inline struct hash_slot place_of(const struct flow_table *table,
                                                     const struct tuple *tuple, enum family family)
{
    return flow_table_slot(table, tuple_key(tuple, family));
}

struct hash_slot flow_table_slot_of(const struct flow_table *table, const struct tuple *tuple)
{
    return BY_FAMILY(tuple, place_of, table, tuple);
}

static __rte_noinline struct match search_at(const struct flow_table *table,
                                             const struct tuple *tuple, struct hash_slot place)
{
    struct tag_search search = tag_search_begin(&table->index, place);
    struct flow_key key = tuple_key(tuple, tuple_family(tuple));

    for (uint32_t value; (value = tag_search_next(&table->index, &search)) != TAG_ABSENT;) {
        if (value & INDEX_STUB)
            continue;

        struct match match = flow_table_match(table, value);

        if (flow_family(match.flow, match.side) == key.family &&
            match.flow->protocol == key.protocol && flow_has_endpoints(table, match, key))
            return match;
    }
    return (struct match){0};
}

struct match flow_table_find_at(const struct flow_table *table, const struct tuple *tuple,
                                struct hash_slot place)
{
    return tag_index_lacks(&table->index, place) ? (struct match){0}
                                                 : search_at(table, tuple, place);
}

struct match flow_table_find(const struct flow_table *table, const struct tuple *tuple)
{
    return flow_table_find_at(table, tuple, BY_FAMILY(tuple, place_of, table, tuple));
}

void flow_table_prefetch(const struct flow_table *table, const struct tuple *tuple)
{
    tag_index_prefetch(&table->index, BY_FAMILY(tuple, place_of, table, tuple));
}

bool flow_set_tuple(struct flow_table *table, struct flow *flow, enum side side,
                    const struct tuple *tuple)
{
    return BY_FAMILY(tuple, flow_set_tuple_of, table, flow, side, tuple);
}

bool flow_index(struct flow_table *table, struct flow *flow, enum side side,
                const struct tuple *tuple)
{
    return BY_FAMILY(tuple, flow_index_at, table, flow, side, tuple,
                     flow_table_slot_of(table, tuple));
}

void flow_unindex(struct flow_table *table, const struct flow *flow, enum side side)
{
    struct tuple tuple = flow_tuple(table, flow, side);

    tag_index_remove(&table->index, BY_FAMILY(&tuple, place_of, table, &tuple),
                     flow_number(table, flow) * SIDES + side);
}
