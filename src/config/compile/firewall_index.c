/* Builds the firewall's index by a sweep over each field's values. */
#include "firewall_index.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "weir/base/alloc.h"

#include "key_map.h"
#include "range_trie.h"

#define VALUE_MAX (~(field_value)0)

/* Where one of a rule's ranges begins, or the first value after it. */
struct edge {
    field_value at;
    uint32_t rule;
    int32_t step;
};

struct edges {
    struct edge *items;
    size_t count;
};

struct builder {
    size_t rule_count;
    struct edges edges[FIREWALL_FIELDS];
    uint16_t bit_of[FIREWALL_RULES_MAX];
    LIST(struct rule_set) sets;
    LIST(struct rule_block) blocks;
    struct range_nodes nodes;
    struct key_map set_numbers, block_numbers;
};

/* The rules that take the value which a sweep has reached. */
struct sweep {
    uint32_t depths[FIREWALL_RULES_MAX]; /* a rule's own ranges may overlap */
    struct rule_block blocks[SET_WORDS / BLOCK_WORDS];
    uint32_t changed; /* a bit for each block that `set` is behind on */
    struct rule_set set;
};

static void add_range(struct edges *edges, uint32_t rule, field_value first, field_value last)
{
    *APPEND(*edges) = (struct edge){first, rule, 1};
    if (last != VALUE_MAX)
        *APPEND(*edges) = (struct edge){last + 1, rule, -1};
}

static void add_ports(struct edges *edges, uint32_t rule, const uint32_t *ports, size_t count)
{
    if (!count)
        add_range(edges, rule, 0, VALUE_MAX);
    for (size_t i = 0; i < count; i++)
        add_range(edges, rule, ports[i], ports[i]);
}

static void add_prefixes(struct edges *edges, uint32_t rule, const struct prefix *prefixes,
                         size_t count)
{
    field_value ipv4 = addr_number((struct addr[]){addr_from_ipv4(0)});

    if (!count)
        add_range(edges, rule, 0, VALUE_MAX);
    for (size_t i = 0; i < count; i++) {
        field_value first = addr_number(&prefixes[i].addr);
        field_value last = addr_number((struct addr[]){prefix_last(&prefixes[i])});

        /* IPv4 lies within ::/0 as numbers go, but an IPv6 prefix holds none of it. */
        if (first < ipv4 && last >= ipv4) {
            add_range(edges, rule, first, ipv4 - 1);
            first = ipv4 + UINT32_MAX + 1;
        }
        if (first <= last)
            add_range(edges, rule, first, last);
    }
}

static void add_traffic(struct edges *edges, uint32_t rule, const struct traffic_kind *kinds,
                        size_t count)
{
    for (const struct traffic_kind *kind = kinds; count--; kind++) {
        if (kind->protocol == PROTOCOL_ANY)
            add_range(edges, rule, 0, VALUE_MAX);
        else
            add_range(edges, rule, service_value(kind->protocol, kind->ports.first),
                      service_value(kind->protocol, kind->ports.last));
    }
}

static int compare_edges(const void *left, const void *right)
{
    const struct edge *a = left, *b = right;

    return (a->at > b->at) - (a->at < b->at);
}

/* Returns how many there are. */
static size_t find_edges(struct edges edges[FIREWALL_FIELDS], const struct config *config)
{
    size_t count = 0;

    for (uint32_t i = 0; i < config->firewall.count; i++) {
        const struct config_firewall_rule *rule = &config->firewall.items[i];

        add_ports(&edges[FIELD_FROM], i, rule->from.items, rule->from.count);
        add_ports(&edges[FIELD_TO], i, rule->to.items, rule->to.count);
        add_prefixes(&edges[FIELD_SOURCE], i, rule->source.items, rule->source.count);
        add_prefixes(&edges[FIELD_DESTINATION], i, rule->destination.items,
                     rule->destination.count);
        add_traffic(&edges[FIELD_SERVICE], i, rule->allow.items, rule->allow.count);
        add_traffic(&edges[FIELD_SERVICE], i, rule->deny.items, rule->deny.count);
    }
    for (enum firewall_field field = 0; field < FIREWALL_FIELDS; field++) {
        SORT(edges[field], compare_edges);
        count += edges[field].count;
    }
    return count;
}

static bool starts_interval(const struct edges *edges, size_t i)
{
    return edges->items[i].at != (i ? edges->items[i - 1].at : 0);
}

static uint32_t count_intervals(const struct edges *edges)
{
    uint32_t count = 1;

    for (size_t i = 0; i < edges->count; i++)
        count += starts_interval(edges, i);
    return count;
}

/* The part of one field that a rule takes. */
struct extent {
    double width;   /* its share of the intervals */
    uint32_t start; /* the first of them, from 1 */
    enum firewall_field field;
    uint16_t rule;
};

static void keep_if_narrower(struct extent *narrowest, const struct builder *builder,
                             enum firewall_field field)
{
    const struct edges *edges = &builder->edges[field];
    struct extent *extents = xcalloc(builder->rule_count, sizeof(*extents));
    uint32_t intervals = count_intervals(edges), passed = 0;

    for (size_t i = 0; i < edges->count; i++) {
        const struct edge *edge = &edges->items[i];
        struct extent *extent = &extents[edge->rule];

        passed += starts_interval(edges, i);
        *extent =
            (struct extent){extent->width + edge->step * (double)(intervals - passed) / intervals,
                            extent->start ? extent->start : passed + 1, field, edge->rule};
    }
    for (size_t rule = 0; rule < builder->rule_count; rule++)
        if (!field || extents[rule].width < narrowest[rule].width)
            narrowest[rule] = extents[rule];
    free(extents);
}

static int compare_rules(const void *left, const void *right)
{
    return ((const struct extent *)left)->rule - ((const struct extent *)right)->rule;
}

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;

    if (a->field != b->field)
        return (int)a->field - (int)b->field;
    return a->start != b->start ? (int)a->start - (int)b->start : compare_rules(a, b);
}

/* By the field in which each is narrowest, and by its values there. */
static void place_rules(struct builder *builder, struct firewall_index *index)
{
    struct extent *extents = xcalloc(builder->rule_count, sizeof(*extents));

    for (enum firewall_field field = 0; field < FIREWALL_FIELDS; field++)
        keep_if_narrower(extents, builder, field);
    qsort(extents, builder->rule_count, sizeof(*extents), compare_extents);
    for (size_t bit = 0; bit < builder->rule_count; bit++) {
        if (bit % WORD_BITS == 0)
            qsort(&extents[bit], MIN(builder->rule_count - bit, (size_t)WORD_BITS),
                  sizeof(*extents), compare_rules);
        index->rule_at[bit] = extents[bit].rule;
        builder->bit_of[extents[bit].rule] = bit;
    }
    free(extents);
}

static void cross_edge(struct sweep *sweep, const struct edge *edge, unsigned bit)
{
    unsigned word = bit / WORD_BITS;
    uint64_t *bits = &sweep->blocks[word / BLOCK_WORDS].words[word % BLOCK_WORDS];
    uint64_t *summary = &sweep->set.summary[word / WORD_BITS];
    uint64_t taken = (sweep->depths[edge->rule] += edge->step) != 0;

    *bits = (*bits & ~(1ULL << bit % WORD_BITS)) | taken << bit % WORD_BITS;
    *summary = (*summary & ~(1ULL << word % WORD_BITS)) | (uint64_t)(*bits != 0)
                                                              << word % WORD_BITS;
    sweep->changed |= 1u << word / BLOCK_WORDS;
}

static uint32_t keep_block(struct builder *builder, const struct rule_block *block)
{
    uint32_t number = key_map_add(&builder->block_numbers, key_of_bytes(block, sizeof(*block), 0),
                                  builder->blocks.count);

    if (number == builder->blocks.count)
        *APPEND(builder->blocks) = *block;
    return number * BLOCK_WORDS;
}

static uint32_t keep_set(struct builder *builder, struct sweep *sweep)
{
    struct rule_set *set = &sweep->set;

    for (; sweep->changed; sweep->changed &= sweep->changed - 1) {
        unsigned block = __builtin_ctz(sweep->changed);

        set->blocks[block] = keep_block(builder, &sweep->blocks[block]);
    }

    uint32_t number =
        key_map_add(&builder->set_numbers, key_of_bytes(set->blocks, sizeof(set->blocks), 0),
                    builder->sets.count);

    if (number == builder->sets.count)
        *APPEND(builder->sets) = *set;
    return number * sizeof(*set);
}

/* Returns the root of its trie. */
static uint32_t sweep_field(struct builder *builder, const struct edges *edges)
{
    struct sweep *sweep = xcalloc(1, sizeof(*sweep));
    struct range *ranges = xcalloc(count_intervals(edges), sizeof(*ranges)), *range = ranges;

    for (size_t i = 0; i < edges->count; i++) {
        if (starts_interval(edges, i)) {
            range++->result = keep_set(builder, sweep);
            range->start = edges->items[i].at;
        }
        cross_edge(sweep, &edges->items[i], builder->bit_of[edges->items[i].rule]);
    }
    range++->result = keep_set(builder, sweep);

    uint32_t root = range_trie_build(&builder->nodes, ranges, range - ranges);

    free(ranges);
    free(sweep);
    return root;
}

static struct field_roots index_field(struct builder *builder, enum firewall_field field)
{
    bool is_address = field == FIELD_SOURCE || field == FIELD_DESTINATION;
    struct addr known = is_address ? addr_from_ipv4(0) : (struct addr){0};
    uint32_t all = sweep_field(builder, &builder->edges[field]), ref = all;

    for (unsigned word = 0; word < 3; word++)
        ref = range_descend(builder->nodes.items, ref, ntohl(known.words[word]));
    return (struct field_roots){all, ref};
}

static void *move_for_workers(void *items, size_t size)
{
    void *moved = xalloc_for_workers(size);

    if (size)
        memcpy(moved, items, size);
    free(items);
    return moved;
}

struct firewall_index *firewall_index_build(const struct config *config)
{
    struct firewall_index *index = xcalloc(1, sizeof(*index));
    struct builder *builder = xcalloc(1, sizeof(*builder));
    size_t most = find_edges(builder->edges, config) + FIREWALL_FIELDS;

    builder->rule_count = config->firewall.count;
    builder->set_numbers = key_map_create(most);
    builder->block_numbers = key_map_create(most);
    /* A zeroed set is then the empty one. */
    keep_block(builder, &(struct rule_block){0});
    place_rules(builder, index);
    for (enum firewall_field field = 0; field < FIREWALL_FIELDS; field++) {
        index->fields[field] = index_field(builder, field);
        free(builder->edges[field].items);
    }
    index->references = 1;
    index->nodes = move_for_workers(builder->nodes.items, builder->nodes.count * sizeof(uint32_t));
    index->sets =
        move_for_workers(builder->sets.items, builder->sets.count * sizeof(struct rule_set));
    index->words =
        move_for_workers(builder->blocks.items, builder->blocks.count * sizeof(struct rule_block));
    key_map_free(&builder->set_numbers);
    key_map_free(&builder->block_numbers);
    free(builder);
    return index;
}

void firewall_index_release(struct firewall_index *index)
{
    if (--index->references)
        return;
    free(index->nodes);
    free(index->sets);
    free(index->words);
    free(index);
}
