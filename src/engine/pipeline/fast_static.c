/* The fast path of static NAT: plain TCP and UDP between a rule's address and an external one. */
#include "weir/net/rewrite.h"
#include "weir/policy/routes.h"

#include "fastpath.h"

enum { RULES_IN_CACHE = 4096 };

/* Which of a packet's addresses is the rule's. */
enum mapped { MAPPED_SOURCE, MAPPED_DESTINATION, MAPPED_ENDS };

/* MAPPED_ENDS if neither address is external. */
static __rte_always_inline enum mapped mapped_end(const struct snapshot *snapshot,
                                                  struct datagram_at at)
{
    struct addr src = datagram_address(at, 0), dst = datagram_address(at, 1);

    if (in_external_block(&snapshot->class_cache, &dst))
        return MAPPED_SOURCE;
    if (in_external_block(&snapshot->class_cache, &src) || class_cache_is_external(snapshot, src))
        return MAPPED_DESTINATION;
    return class_cache_is_external(snapshot, dst) ? MAPPED_SOURCE : MAPPED_ENDS;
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

        if (in_external_block(&snapshot->class_cache, &addr))
            continue;
        if (!second_step)
            prefix_table_prefetch(rules_of(snapshot, mapped), addr);
        else if ((rule = prefix_table_find(rules_of(snapshot, mapped), &addr)) != PREFIX_NONE)
            __builtin_prefetch(&snapshot->class_cache.paths[rule]);
    }
}

void static_fastpath_prefetch(const struct snapshot *snapshot, const struct rx_packet *first,
                              const struct rx_packet *end)
{
    for (unsigned step = 0; step < 2 && snapshot->static_rule_count > RULES_IN_CACHE; step++) {
        for (const struct rx_packet *rx_packet = first; rx_packet < end; rx_packet++) {
            if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV4)
                prefetch(snapshot, rx_packet_datagram(rx_packet, IPV4), step);
            else if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV6)
                prefetch(snapshot, rx_packet_datagram(rx_packet, IPV6), step);
        }
    }
}

/* The route that the packet takes, or NULL if the slow path must decide. */
static __rte_always_inline const struct route *route_of(const struct snapshot *snapshot,
                                                        const struct static_path *path,
                                                        enum mapped mapped, unsigned port,
                                                        const struct addr *external)
{

    if (mapped == MAPPED_SOURCE) {
        const struct route *route = snapshot_fixed_route(snapshot, external);

        return port == path->in && route && route->port == path->out ? route : NULL;
    }
    /* Only a flow can translate the answers to an insider. */
    if (port != path->out || (path->in == path->out && addr_is_unset(&path->route->via) &&
                              prefix_contains(&path->route->to, (struct addr[]){*external})))
        return NULL;
    return path->route;
}

/* Likewise, under a rule whose addresses are not all treated alike. */
static const struct route *route_by_rules(const struct snapshot *snapshot,
                                          const struct tuple *tuple, unsigned port)
{
    struct verdict verdict;

    classify_plain(snapshot, tuple, port, &verdict);
    return verdict_is_plain_static(&verdict) ? verdict.route : NULL;
}

/* Likewise, where routes may vary. The path holds while both ends' best routes use its ports. */
static __rte_noinline const struct route *route_by_lookup(const struct snapshot *snapshot,
                                                          const struct static_path *path,
                                                          struct datagram_at at, enum mapped mapped,
                                                          unsigned port, struct addr to)
{
    struct tuple tuple = datagram_tuple(at);
    bool leaves = mapped == MAPPED_SOURCE;
    const struct route *inside = NULL, *outside = NULL;

    if (path->in != PORT_NONE && path->in != path->out && port == (leaves ? path->in : path->out)) {
        inside = route_group_on_port(snapshot, leaves ? &tuple.src : &to, path->in);
        outside = route_group_on_port(snapshot, leaves ? &tuple.dst : &tuple.src, path->out);
    }
    if (!inside || !outside)
        return route_by_rules(snapshot, &tuple, port);
    if (leaves)
        return route_of_group(outside, &tuple);
    tuple.dst = to;
    return inside->ends ? inside : route_of_packet(snapshot, &tuple);
}

static __rte_always_inline bool pass(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                     struct route_memo *memo, enum mapped mapped,
                                     enum family family)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct datagram_at at = rx_packet_datagram(rx_packet, family);
    struct addr from = datagram_address(at, mapped), to = from;
    uint32_t rule = prefix_table_find(rules_of(snapshot, mapped), &from);

    if (rule == PREFIX_NONE)
        return false;

    const struct static_path *path = &snapshot->class_cache.paths[rule];
    struct addr external =
        datagram_address(at, mapped == MAPPED_SOURCE ? MAPPED_DESTINATION : MAPPED_SOURCE);

    to.halves[0] ^= family == IPV6 ? path->flip.halves[0] : 0;
    to.halves[1] ^= path->flip.halves[1];
    if (family == IPV6 && path->checksum_neutral &&
        !addr_neutralise(&to, snapshot->static_rules[rule].inside.length,
                         sum_bytes(&from, sizeof(from))))
        return false;

    const struct route *route =
        likely(path->route) ? route_of(snapshot, path, mapped, rx_packet->port, &external)
                            : route_by_lookup(snapshot, path, at, mapped, rx_packet->port, to);
    struct hop *hop =
        route ? fastpath_hop(ctx, memo, route, mapped == MAPPED_SOURCE ? external : to) : NULL;

    if (unlikely(!hop || !fastpath_may_send(ctx, at, hop)))
        return false;

    uint8_t *field = ip_addresses(at.ip, family) + (size_t)mapped * addr_size(family);

    fastpath_send(ctx, at, hop,
                  sum_replace(field, family == IPV6 ? (const void *)&to : (be32[]){addr_ipv4(&to)},
                              addr_size(family)),
                  0, *ip_protocol(at.ip, family));
    return true;
}

static __rte_always_inline bool take(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                     struct route_memo *memos, enum family family)
{
    struct datagram_at at = rx_packet_datagram(rx_packet, family);
    const struct tcp *tcp = datagram_payload(at);

    /* A SYN may need its MSS clamped. */
    if (!datagram_is_sound(at) ||
        (*ip_protocol(at.ip, family) == IPPROTO_TCP && tcp->flags & TCP_SYN))
        return false;

    enum mapped mapped = mapped_end(ctx->snapshot, at);

    if (mapped == MAPPED_SOURCE)
        return pass(ctx, rx_packet, &memos[MAPPED_SOURCE], MAPPED_SOURCE, family);
    return mapped == MAPPED_DESTINATION &&
           pass(ctx, rx_packet, &memos[MAPPED_DESTINATION], MAPPED_DESTINATION, family);
}

static __rte_always_inline struct rx_packet *run(struct worker_ctx *ctx,
                                                 struct rx_packet *rx_packet, enum family family)
{
    struct route_memo memos[MAPPED_ENDS] = {0};

    if (unlikely(engine_of(ctx)->statics_wait))
        return rx_packet;
    while (rx_packet->fastpath == FASTPATH_NO_FLOW + family &&
           !fastpath_may_have_flow(ctx, rx_packet) && take(ctx, rx_packet, memos, family))
        rx_packet++;
    return rx_packet;
}

FASTPATH_RUNS(static_fastpath_runs, run);
