/* Searches the configured and the learned routes for a packet's best path. */
#include "weir/policy/routes.h"

#include <math.h>
#include <stdlib.h>

#include "weir/net/keyed_hash.h"
#include "weir/policy/nat_rules.h"
#include "weir/policy/rib.h"

/* What speaks for a path, from the least to the most. Only the last two outweigh a metric. */
enum merit {
    MERIT_KEEPS_GATEWAY = 1 << 0,
    MERIT_SNAT = 1 << 1,
    MERIT_STATIC_NAT = 1 << 2,
    MERIT_PREFERRED_PORT = 1 << 3,
    MERIT_BOUND_PORT = 1 << 4,
    MERIT_ANSWERS = 1 << 5,
    MERITS_ACROSS_GROUPS = MERIT_BOUND_PORT | MERIT_ANSWERS,
};

struct search {
    const struct snapshot *snapshot;
    const struct route_key *key;
    const struct route *best, *group;
    unsigned merits;
    bool done;
};

int link_address_compare(const void *a, const void *b)
{
    const struct link_address *first = a, *second = b;

    return first->port != second->port ? (first->port < second->port ? -1 : 1)
                                       : addr_compare(&first->addr, &second->addr);
}

static bool answers(const struct snapshot *snapshot, const struct route *route)
{
    const struct gateway_states *gateways = &snapshot->gateways;

    return route->kind != ROUTE_UNICAST ||
           !(gateways->link_down[route->port] ||
             (gateways->silent_count &&
              bsearch(&(struct link_address){route->via, route->port}, gateways->silent,
                      gateways->silent_count, sizeof(struct link_address), link_address_compare)));
}

static unsigned nat_merits(const struct snapshot *snapshot, const struct tuple *tuple,
                           unsigned port)
{
    if (static_rule_leaving(snapshot, &tuple->src, port))
        return MERIT_STATIC_NAT;
    return snat_rule(snapshot, tuple, port, false).rule ? MERIT_SNAT : 0;
}

static unsigned merits_of(const struct search *search, const struct route *route, bool alone)
{
    const struct route_key *key = search->key;
    unsigned merits = answers(search->snapshot, route) ? MERIT_ANSWERS : 0;

    if (key->port == route->port)
        merits |= key->bond == PORT_PREFERRED ? MERIT_PREFERRED_PORT : MERIT_BOUND_PORT;
    if (alone)
        return merits;
    if (key->port == PORT_NONE)
        merits |= nat_merits(search->snapshot, &key->tuple, route->port);
    if (key->gateway && key->gateway->port == route->port &&
        addr_equal(&key->gateway->addr, &route->via))
        merits |= MERIT_KEEPS_GATEWAY;
    return merits;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word ^ hash >> 29) * GOLDEN_RATIO_64;
    return hash ^ hash >> 32;
}

static uint64_t mix_addr(uint64_t hash, const struct addr *addr)
{
    return mix(mix(hash, addr->halves[0]), addr->halves[1]);
}

static uint64_t hash_source(const struct tuple *tuple)
{
    return mix_addr(tuple->protocol << 16 | tuple->src_port, &tuple->src);
}

static uint64_t hash_ends(const struct tuple *tuple)
{
    return mix(mix_addr(hash_source(tuple), &tuple->dst), tuple->dst_port);
}

/* An inside endpoint has one uplink for all destinations, and so one mapping (RFC 4787). */
static uint64_t hash_of(const struct route_key *key, unsigned merits)
{
    const struct tuple *tuple = &key->tuple;
    bool is_nat64 = key->port == PORT_NONE && addr_family(&tuple->src) != addr_family(&tuple->dst);

    return merits & MERIT_SNAT || is_nat64 ? hash_source(tuple) : hash_ends(tuple);
}

/* Above zero, and up to one. */
static float draw(uint64_t hash, const struct route *route)
{
    return (float)((mix(mix(mix_addr(hash, &route->via), route->port), 0) >> 40) + 1) / (1 << 24);
}

/* Weighted rendezvous hashing, so a gateway that goes moves only its own flows. */
static bool wins(uint64_t hash, const struct route *route, const struct route *rival)
{
    float own = draw(hash, route), other = draw(hash, rival);

    return route->weight == rival->weight
               ? own > other
               : logf(own) / (float)route->weight > logf(other) / (float)rival->weight;
}

/* Returns the list's next group, or NULL. */
static const struct route *search_group(struct search *search, const struct route *group)
{
    const struct route *route = group, *best = group;
    unsigned merits = merits_of(search, group, group->ends);

    while (!route->ends) {
        unsigned own = merits_of(search, ++route, false);

        if (own > merits || (own == merits && wins(hash_of(search->key, own), route, best))) {
            best = route;
            merits = own;
        }
    }
    merits &= MERITS_ACROSS_GROUPS;
    if (!search->best || merits > search->merits)
        *search = (struct search){search->snapshot, search->key, best, group, merits, false};
    search->done = group->kind != ROUTE_UNICAST ||
                   search->merits >=
                       (search->key->bond == PORT_PREFERRED ? MERIT_ANSWERS : MERITS_ACROSS_GROUPS);
    return route->ends == ENDS_LIST ? NULL : route + 1;
}

/* By rising metric, and the configured group first among equals. Either list may be NULL. */
static void search_lists(struct search *search, const struct route *configured,
                         const struct route *learned)
{
    while (!search->done && (configured || learned)) {
        if (configured && (!learned || configured->metric <= learned->metric))
            configured = search_group(search, configured);
        else
            learned = search_group(search, learned);
    }
}

static void search_sources(struct search *search, const struct route_destination *destination,
                           const struct addr *source)
{
    struct prefix_cursor cursor = {0};
    uint32_t index;

    while (!search->done && !addr_is_unset(source) &&
           (index = prefix_table_next(destination->sources, source, &cursor)) != PREFIX_NONE)
        search_lists(search, &search->snapshot->routes[index], NULL);
}

static void search_destination(struct search *search, const struct route_destination *destination,
                               const struct route *learned)
{
    const struct route_key *key = search->key;

    if (destination->sources) {
        search_sources(search, destination, &key->leaves_as);
        search->done |= key->bond == PORT_OF_ARRIVAL && search->merits & MERIT_ANSWERS;
        if (!addr_equal(&key->tuple.src, &key->leaves_as))
            search_sources(search, destination, &key->tuple.src);
    }
    search_lists(search, destination->any_source, learned);
}

/* A `throw` route leaves its addresses to the configured routes. */
static const struct route *unless_thrown(const struct route *list)
{
    return list && list->kind != ROUTE_THROW ? list : NULL;
}

static const struct route *learned_list(const struct snapshot *snapshot, const struct addr *dst)
{
    return snapshot->learned ? unless_thrown(fib_find(snapshot->learned, dst)) : NULL;
}

/* The next longest one, unless the learned routes are longer still. */
static const struct route_destination *next_destination(const struct snapshot *snapshot,
                                                        const struct addr *dst,
                                                        const struct route *learned,
                                                        struct prefix_cursor *cursor)
{
    uint32_t index = prefix_table_next(snapshot->destination_table, dst, cursor);

    return index == PREFIX_NONE || (learned && learned->to.length > cursor->length)
               ? NULL
               : &snapshot->destinations[index];
}

const struct route *route_choose(const struct snapshot *snapshot, const struct route_key *key)
{
    const struct route *learned = learned_list(snapshot, &key->tuple.dst);
    const struct route_destination *destination;
    struct search search = {.snapshot = snapshot, .key = key};
    struct prefix_cursor cursor = {0};

    while (!search.best &&
           (destination = next_destination(snapshot, &key->tuple.dst, learned, &cursor)))
        search_destination(&search, destination,
                           learned && learned->to.length == cursor.length ? learned : NULL);
    if (!search.best)
        search_lists(&search, NULL, learned);
    return search.best && search.best->kind == ROUTE_UNICAST ? search.best : NULL;
}

const struct route *route_choose_by(const struct snapshot *snapshot, struct tuple tuple,
                                    unsigned port, enum port_bond bond)
{
    return route_choose(snapshot, &(struct route_key){tuple, tuple.src, port, bond, NULL});
}

const struct route *route_choose_to(const struct snapshot *snapshot, struct addr dst)
{
    return route_choose_by(snapshot, (struct tuple){.dst = dst}, PORT_NONE, PORT_PREFERRED);
}

const struct route *route_group_on_port(const struct snapshot *snapshot, const struct addr *dst,
                                        unsigned port)
{
    const struct route *group = learned_list(snapshot, dst);
    struct prefix_cursor cursor = {0};
    const struct route_destination *destination = next_destination(snapshot, dst, group, &cursor);

    if (destination && destination->sources)
        return NULL;
    if (destination && (!group || group->to.length < cursor.length ||
                        destination->any_source->metric <= group->metric))
        group = destination->any_source;
    for (const struct route *route = group;
         route && route->kind == ROUTE_UNICAST && route->port == port && answers(snapshot, route);
         route++)
        if (route->ends)
            return group;
    return NULL;
}

const struct route *route_of_group(const struct route *group, const struct tuple *tuple)
{
    const struct route *best = group;

    for (const struct route *route = group; !route->ends;)
        if (wins(hash_ends(tuple), ++route, best))
            best = route;
    return best;
}

static bool list_uses_port(const struct route *route, unsigned port)
{
    for (; route && route->kind == ROUTE_UNICAST; route++)
        if (route->port == port || route->ends == ENDS_LIST)
            return route->port == port;
    return false;
}

bool routes_use_port(const struct snapshot *snapshot, struct addr dst, unsigned port)
{
    const struct route *learned = learned_list(snapshot, &dst);
    const struct route_destination *destination;
    struct prefix_cursor cursor = {0};

    while ((destination = next_destination(snapshot, &dst, learned, &cursor))) {
        if (destination->ports[port / 64] >> port % 64 & 1)
            return true;
        if (destination->any_source && (!learned || learned->to.length < cursor.length))
            return false;
    }
    return list_uses_port(learned, port);
}

static const struct route *configured_list(const struct snapshot *snapshot, const struct prefix *to,
                                           const struct route *route)
{
    struct prefix_cursor cursor = {0};
    uint32_t index;

    if (route_has_source(route)) {
        while (route > snapshot->routes && route[-1].ends != ENDS_LIST)
            route--;
        return route;
    }
    while ((index = prefix_table_next(snapshot->destination_table, &to->addr, &cursor)) !=
           PREFIX_NONE)
        if (cursor.length == to->length)
            return snapshot->destinations[index].any_source;
    return NULL;
}

static const struct route *learned_exactly(const struct snapshot *snapshot, const struct prefix *to)
{
    return snapshot->learned ? fib_get(&snapshot->learned->trie, to) : NULL;
}

static bool leads(const struct snapshot *snapshot, const struct prefix *to,
                  const struct route *route, const struct route *learned)
{
    struct search search = {.snapshot = snapshot, .key = &(struct route_key){.port = PORT_NONE}};

    search_lists(&search, configured_list(snapshot, to, route), learned);
    if (!search.best || answers(snapshot, route) != answers(snapshot, search.best))
        return !search.best;
    while (search.group != route && !search.group->ends)
        search.group++;
    return search.group == route;
}

enum route_use route_use(const struct snapshot *snapshot, const struct prefix *to,
                         const struct route *route)
{
    const struct route *learned =
        route_has_source(route) ? NULL : unless_thrown(learned_exactly(snapshot, to));

    if (!answers(snapshot, route))
        return ROUTE_DOWN;
    return leads(snapshot, to, route, learned) ? ROUTE_ACTIVE : ROUTE_STANDBY;
}

bool route_leads_configured(const struct snapshot *snapshot, const struct route *route)
{
    return leads(snapshot, &route->to, route, NULL);
}

void routes_visit_rivals(const struct snapshot *snapshot,
                         void (*visit)(void *context, const struct route *route), void *context)
{
    for (uint32_t i = 0; i < snapshot->destination_count; i++) {
        const struct route_destination *destination = &snapshot->destinations[i];
        const struct route *learned = learned_exactly(snapshot, &destination->first->to);

        for (uint32_t j = 0; (learned || destination->count > 1) && j < destination->count; j++)
            visit(context, &destination->first[j]);
        for (; learned; learned = route_after(learned))
            visit(context, learned);
    }
    if (snapshot->learned)
        rib_visit_rivals(snapshot->learned->rib, visit, context);
}
