#include "weir/flow/table.h"

#include <rte_malloc.h>

enum { HEADS = FLOW_WHEELS * WHEEL_SLOTS, FRESH_PREFETCH_DISTANCE = 8 };

size_t flow_table_bytes(uint32_t size, bool ipv6)
{
    size_t bytes = size * sizeof(struct flow) + (size + (size_t)HEADS) * sizeof(struct link) +
                   hash_bytes(size * SIDES, index_key_size(IPV4));

    if (ipv6)
        bytes += sizeof(struct wide_addresses) * SIDES * size +
                 hash_bytes(size * SIDES, index_key_size(IPV6));
    return bytes;
}

static bool create_index(struct flow_table *table, enum family family, int socket,
                         struct random *random)
{
    return hash_create(&table->index.by_family[family], table->size * SIDES, index_key_size(family),
                       socket, random);
}

bool flow_table_create(struct flow_table *table, uint32_t size, int socket, struct random *random)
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
    return create_index(table, IPV4, socket, random);
}

bool flow_table_add_ipv6(struct flow_table *table, int socket, struct random *random)
{
    if (!table->wide)
        table->wide = rte_calloc_socket("addresses", table->size, sizeof(*table->wide), 0, socket);
    return table->wide && (hash_exists(&table->index.by_family[IPV6]) ||
                           create_index(table, IPV6, socket, random));
}

void flow_table_free(struct flow_table *table)
{
    index_free(&table->index);
    rte_free(table->records);
    rte_free(table->wide);
    rte_free(table->links);
}

struct flow *flow_table_take(struct flow_table *table)
{
    uint32_t number = table->first_free;

    if (number != WHEEL_NONE) {
        table->first_free = table->links[number].next;
    } else if (table->extent < table->size) {
        number = table->extent++;
        __builtin_prefetch(
            (char *)&table->records[number] + FRESH_PREFETCH_DISTANCE * sizeof(struct flow), 1);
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

bool flow_set_tuple(struct flow_table *table, struct flow *flow, enum side side,
                    const struct tuple *tuple)
{
    enum family family = tuple_family(tuple);

    if (family == IPV6 && !hash_exists(&table->index.by_family[IPV6]))
        return false;
    flow->tuples[side] = (struct short_tuple){tuple->src.words[3], tuple->dst.words[3],
                                              tuple->src_port, tuple->dst_port};
    flow->protocol = tuple->protocol;
    flow->flags &= ~(FLOW_IPV6 << side | FLOW_CROSSES);
    if (family == IPV6) {
        flow->flags |= FLOW_IPV6 << side;
        table->wide[flow_number(table, flow)][side] =
            (struct wide_addresses){tuple->src, tuple->dst};
    }
    if (flow_family(flow, ORIGINAL) != flow_family(flow, REPLY))
        flow->flags |= FLOW_CROSSES;
    return true;
}

bool flow_index(struct flow_table *table, struct flow *flow, enum side side,
                const struct tuple *tuple)
{
    return flow_set_tuple(table, flow, side, tuple) &&
           index_add(&table->index, tuple, (uint64_t)flow_number(table, flow) * SIDES + side);
}

void flow_unindex(struct flow_table *table, const struct flow *flow, enum side side)
{
    struct tuple tuple = flow_tuple(table, flow, side);

    index_remove(&table->index, &tuple);
}
