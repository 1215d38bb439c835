#include "fast_static.h"

#include "weir/net/rewrite.h"

#include "engine/forward/rewrite.h"

enum { RULES_IN_CACHE = 4096 };

/* Which of a packet's addresses is the rule's. */
enum mapped { MAPPED_SOURCE, MAPPED_DESTINATION, MAPPED_ENDS };

/* MAPPED_ENDS if neither address is a stranger. */
static __rte_always_inline enum mapped mapped_end(const struct snapshot *snapshot,
                                                  struct datagram_at at)
{
    struct addr src = datagram_address(at, 0), dst = datagram_address(at, 1);

    if (survey_is_far(&snapshot->survey, &dst))
        return MAPPED_SOURCE;
    if (survey_is_far(&snapshot->survey, &src) || survey_is_stranger(snapshot, src))
        return MAPPED_DESTINATION;
    return survey_is_stranger(snapshot, dst) ? MAPPED_SOURCE : MAPPED_ENDS;
}

static inline const struct prefix_table *rules_of(const struct snapshot *snapshot,
                                                  enum mapped mapped)
{
    return mapped == MAPPED_SOURCE ? snapshot->static_inside_table : snapshot->static_outside_table;
}

/* The first step fetches a table's slot, and the second the way that it names. */
static __rte_always_inline void prefetch(const struct snapshot *snapshot, struct datagram_at at,
                                         bool second_step)
{
    for (enum mapped mapped = MAPPED_SOURCE; mapped < MAPPED_ENDS; mapped++) {
        struct addr addr = datagram_address(at, mapped);
        uint32_t rule;

        if (survey_is_far(&snapshot->survey, &addr))
            continue;
        if (!second_step)
            prefix_table_prefetch(rules_of(snapshot, mapped), addr);
        else if ((rule = prefix_table_find(rules_of(snapshot, mapped), &addr)) != PREFIX_NONE)
            __builtin_prefetch(&snapshot->survey.ways[rule]);
    }
}

void static_lane_prefetch(const struct snapshot *snapshot, const struct arrival *first,
                          const struct arrival *end)
{
    for (unsigned step = 0; step < 2 && snapshot->static_rule_count > RULES_IN_CACHE; step++) {
        for (const struct arrival *arrival = first; arrival < end; arrival++) {
            if (arrival->lane == LANE_NO_FLOW + IPV4)
                prefetch(snapshot, arrival_datagram(arrival, IPV4), step);
            else if (arrival->lane == LANE_NO_FLOW + IPV6)
                prefetch(snapshot, arrival_datagram(arrival, IPV6), step);
        }
    }
}

/* The route that the packet takes, or NULL if the general path must decide. */
static __rte_always_inline const struct route *route_of(const struct snapshot *snapshot,
                                                        const struct static_way *way,
                                                        enum mapped mapped, unsigned port,
                                                        const struct addr *stranger)
{
    if (!way->route)
        return NULL;
    if (mapped == MAPPED_SOURCE) {
        const struct route *route = snapshot_route(snapshot, stranger);

        return port == way->in && route && route->port == way->out ? route : NULL;
    }
    /* Only a flow can translate the answers to an insider. */
    if (port != way->out || (way->in == way->out && addr_is_unset(&way->route->via) &&
                             prefix_contains(&way->route->to, (struct addr[]){*stranger})))
        return NULL;
    return way->route;
}

static __rte_always_inline bool pass(struct engine *engine, const struct arrival *arrival,
                                     struct route_memo *memo, enum mapped mapped,
                                     enum family family)
{
    const struct snapshot *snapshot = engine->snapshot;
    struct datagram_at at = arrival_datagram(arrival, family);
    struct addr from = datagram_address(at, mapped), to = from;
    uint32_t rule = prefix_table_find(rules_of(snapshot, mapped), &from);

    if (rule == PREFIX_NONE)
        return false;

    const struct static_way *way = &snapshot->survey.ways[rule];
    struct addr stranger =
        datagram_address(at, mapped == MAPPED_SOURCE ? MAPPED_DESTINATION : MAPPED_SOURCE);
    struct static_way particular;

    to.halves[0] ^= family == IPV6 ? way->flip.halves[0] : 0;
    to.halves[1] ^= way->flip.halves[1];
    if (family == IPV6 && way->checksum_neutral &&
        !addr_neutralise(&to, snapshot->static_rules[rule].inside.length,
                         sum_bytes(&from, sizeof(from))))
        return false;
    if (unlikely(way->varies)) {
        particular = survey_way(snapshot, rule, mapped == MAPPED_SOURCE ? from : to,
                                mapped == MAPPED_SOURCE ? to : from);
        way = &particular;
    }

    const struct route *route = route_of(snapshot, way, mapped, arrival->port, &stranger);
    struct hop *hop =
        route ? lane_hop(engine, memo, route, mapped == MAPPED_SOURCE ? stranger : to) : NULL;

    if (unlikely(!hop || !lane_may_send(engine, at, hop)))
        return false;

    uint8_t *field = ip_addresses(at.ip, family) + (size_t)mapped * addr_size(family);

    lane_send(engine, at, hop,
              sum_replace(field, family == IPV6 ? (const void *)&to : (be32[]){addr_ipv4(&to)},
                          addr_size(family)),
              0, *ip_protocol(at.ip, family));
    return true;
}

static __rte_always_inline bool take(struct engine *engine, const struct arrival *arrival,
                                     struct route_memo *memos, enum family family)
{
    struct datagram_at at = arrival_datagram(arrival, family);
    const struct tcp *tcp = datagram_payload(at);

    /* A SYN may need its MSS clamped. */
    if (!datagram_is_sound(at) ||
        (*ip_protocol(at.ip, family) == IPPROTO_TCP && tcp->flags & TCP_SYN))
        return false;

    enum mapped mapped = mapped_end(engine->snapshot, at);

    if (mapped == MAPPED_SOURCE)
        return pass(engine, arrival, &memos[MAPPED_SOURCE], MAPPED_SOURCE, family);
    return mapped == MAPPED_DESTINATION &&
           pass(engine, arrival, &memos[MAPPED_DESTINATION], MAPPED_DESTINATION, family);
}

static __rte_always_inline struct arrival *run(struct engine *engine, struct arrival *arrival,
                                               enum family family)
{
    struct route_memo memos[MAPPED_ENDS] = {0};

    if (unlikely(engine->statics_wait))
        return arrival;
    while (arrival->lane == LANE_NO_FLOW + family && !lane_may_have_flow(engine, arrival) &&
           take(engine, arrival, memos, family))
        arrival++;
    return arrival;
}

LANE_RUNS(static_lane_runs, run);
