/* Finds the external addresses, and asks classify() what each static rule does for them. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/net/keyed_hash.h"
#include "weir/net/rewrite.h"
#include "weir/policy/classify.h"

enum { TABLES = 6, BLOCK_BITS = 16 };

/* Those in which any match counts. */
struct tables {
    const struct prefix_table *all[TABLES];
};

static struct tables tables_of(const struct snapshot *snapshot)
{
    return (struct tables){{snapshot->static_inside_table, snapshot->static_outside_table,
                            snapshot->address_table, snapshot->pool_table, snapshot->nat64_table,
                            snapshot->retired_table}};
}

bool class_cache_is_external(const struct snapshot *snapshot, struct addr addr)
{
    struct tables tables = tables_of(snapshot);

    for (unsigned i = 0; i < TABLES; i++)
        if (prefix_table_find(tables.all[i], &addr) != PREFIX_NONE)
            return false;
    return !snapshot_is_snat_source(snapshot, &addr) && addr_is_routable(&addr) &&
           !addr_is_ipv4_link_local(&addr);
}

static void exclude_blocks(void *context, const struct prefix *prefix)
{
    struct class_cache *class_cache = context;

    if (addr_family(&prefix->addr) != IPV4)
        return;

    uint32_t last = ntohl(prefix_last(prefix).words[3]) >> BLOCK_BITS;

    for (uint32_t block = ntohl(prefix->addr.words[3]) >> BLOCK_BITS; block <= last; block++)
        class_cache->external_blocks[block / 32] &= ~(1u << block % 32);
}

static void exclude_snat_source(void *context, const struct prefix *prefix)
{
    if (prefix_written_length(prefix))
        exclude_blocks(context, prefix);
}

static void find_external_blocks(struct snapshot *snapshot)
{
    static const struct {
        uint32_t first;
        uint8_t length;
    } unroutable[] = {
        {0, 8}, {127u << 24, 8}, {0xa9feu << 16, 16}, {224u << 24, 4}, {UINT32_MAX, 32}};
    struct class_cache *class_cache = &snapshot->class_cache;
    struct tables tables = tables_of(snapshot);

    memset(class_cache->external_blocks, 0xff, sizeof(class_cache->external_blocks));
    for (size_t i = 0; i < ARRAY_SIZE(unroutable); i++)
        exclude_blocks(class_cache, &(struct prefix){addr_from_ipv4(htonl(unroutable[i].first)),
                                                     IPV4_MAPPED_BITS + unroutable[i].length});
    for (unsigned i = 0; i < TABLES; i++)
        prefix_table_visit(tables.all[i], exclude_blocks, class_cache);
    prefix_table_visit(snapshot->snat_table, exclude_snat_source, class_cache);
}

/* One that leaves by the port, and by the widest route. Unset if a few tries find none. */
static struct addr external_beyond(const struct snapshot *snapshot, unsigned port,
                                   enum family family)
{
    enum { TRIES = 64 };
    const struct route *widest = NULL;

    for (const struct route *route = snapshot->routes;
         route < snapshot->routes + snapshot->route_count; route++)
        if (route->port == port && addr_family(&route->to.addr) == family &&
            (!widest || route->to.length < widest->to.length))
            widest = route;
    for (uint64_t try = 1; widest && try <= TRIES; try++) {
        struct addr addr = {.halves = {try * GOLDEN_RATIO_64, ~try * GOLDEN_RATIO_64}};

        addr_move(&addr, &widest->to, false);
        if (class_cache_is_external(snapshot, addr) && snapshot_routes_back(snapshot, port, &addr))
            return addr;
    }
    return (struct addr){0};
}

/* Translates the tuple, and returns true, if static NAT alone bears on it. */
static bool translate(const struct snapshot *snapshot, struct tuple *tuple, unsigned port)
{
    struct classify_key key = {tuple, &tuple->src,       KIND_UDP,
                               port,  .trackable = true, .opens = true};
    struct verdict verdict;

    classify(snapshot, &key, &verdict);
    *tuple = verdict.to;
    return verdict_is_plain_static(&verdict);
}

static void classify_each_packet(struct static_path *path)
{
    path->route = NULL;
    path->in = PORT_NONE;
}

static struct static_path find_path(const struct snapshot *snapshot,
                                    const struct static_options *rule, const struct addr *external)
{
    const struct route *route = snapshot_route(snapshot, &rule->inside.addr);
    struct tuple tuple = {rule->inside.addr, *external, .protocol = IPPROTO_UDP};
    bool plain = route && !firewall_spans(snapshot->firewall, route->port, rule->out) &&
                 translate(snapshot, &tuple, route->port);
    struct addr flip = {.halves = {rule->inside.addr.halves[0] ^ rule->outside.addr.halves[0],
                                   rule->inside.addr.halves[1] ^ rule->outside.addr.halves[1]}};

    tuple = tuple_reversed(&tuple);
    plain = plain && translate(snapshot, &tuple, rule->out);
    return (struct static_path){.flip = addr_masked(&flip, rule->inside.length),
                                .route = plain && !snapshot->routes_vary ? route : NULL,
                                .in = plain ? route->port : PORT_NONE,
                                .out = rule->out,
                                .checksum_neutral = rule->checksum_neutral};
}

/* Below this length, a prefix can have unroutable addresses between routable ends. */
static bool is_routable_throughout(const struct prefix *prefix)
{
    return prefix_written_length(prefix) >= BLOCK_BITS && addr_is_routable(&prefix->addr) &&
           addr_is_routable((struct addr[]){prefix_last(prefix)});
}

/* A rule that has the prefix as a part may not treat all of its addresses alike. */
static void mark_split(struct static_path *paths, const struct prefix_table *rules,
                       const struct prefix *part)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t rule; (rule = prefix_table_next(rules, &part->addr, &cursor)) != PREFIX_NONE;)
        if (cursor.length < part->length)
            classify_each_packet(&paths[rule]);
}

static void find_paths(struct snapshot *snapshot)
{
    struct static_path *paths = xalloc_for_workers(snapshot->static_rule_count * sizeof(*paths));
    struct addr externals[PORTS_MAX][FAMILIES];

    for (unsigned port = 0; port < snapshot->port_count; port++)
        for (enum family family = IPV4; family < FAMILIES; family++)
            externals[port][family] = external_beyond(snapshot, port, family);
    for (uint32_t i = 0; i < snapshot->static_rule_count; i++) {
        const struct static_options *rule = &snapshot->static_rules[i];

        paths[i] =
            find_path(snapshot, rule, &externals[rule->out][addr_family(&rule->inside.addr)]);
        if (!is_routable_throughout(&rule->inside) || !is_routable_throughout(&rule->outside))
            classify_each_packet(&paths[i]);
    }
    for (uint32_t i = 0; i < snapshot->static_rule_count; i++)
        mark_split(paths, snapshot->static_inside_table, &snapshot->static_rules[i].inside);
    for (uint32_t i = 0; i < snapshot->route_count; i++)
        mark_split(paths, snapshot->static_inside_table, &snapshot->routes[i].to);
    for (uint32_t i = 0; i < snapshot->address_count; i++) {
        struct prefix entry = {snapshot->addresses[i].addr, 128};

        mark_split(paths, snapshot->static_inside_table, &entry);
        mark_split(paths, snapshot->static_outside_table, &entry);
    }
    snapshot->class_cache.paths = paths;
}

void class_cache_make(struct snapshot *snapshot)
{
    find_external_blocks(snapshot);
    if (snapshot->static_rule_count)
        find_paths(snapshot);
}

void class_cache_free(struct class_cache *class_cache)
{
    free(class_cache->paths);
}
