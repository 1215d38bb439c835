/*
 * A backend's flows go round the ports of each pool address in order, so the next port is the
 * longest unused, and nearly always free. port_alloc.c searches when it is not.
 */
#include "weir/policy/pool_pairing.h"

#include "engine/nat/quarantine.h"
#include "steps.h"

enum { QUARANTINE_PORTS_A_LINE = RTE_CACHE_LINE_SIZE / sizeof(uint64_t) };

/* A range of addresses has adjacent cursors. Two that share one only pass over some ports. */
static __rte_always_inline uint16_t *cursor_of(const struct worker_ctx *ctx,
                                               const struct flow *flow, const struct tuple *reply)
{
    uint64_t backend = flow->id + ((uint64_t)reply->src_port << 25 | reply->protocol << 17);
    uint32_t first = hash_scale(backend * GOLDEN_RATIO_64 >> 32, PORT_CURSORS);

    return &ctx->nat->port_cursors[(first + ntohl(reply->dst.words[3])) % PORT_CURSORS];
}

uint16_t *port_cursor_of(const struct worker_ctx *ctx, const struct flow *flow,
                         const struct tuple *reply)
{
    return cursor_of(ctx, flow, reply);
}

static __rte_always_inline unsigned step(const struct pool *pool, unsigned port)
{
    return port < pool->ports.last ? port + 1 : pool->ports.first;
}

static __rte_noinline unsigned random_port(struct worker_ctx *ctx, const struct pool *pool)
{
    return pool->ports.first +
           hash_scale(random_next(&ctx->random), pool->ports.last - pool->ports.first + 1);
}

/* Toeplitz is linear, so the rest of the tuple adds the same to the hash of every port. */
static __rte_always_inline unsigned hash_but_port(const struct worker_ctx *ctx,
                                                  const struct tuple *reply, unsigned dst_term,
                                                  enum family family)
{
    unsigned size = addr_size(family);

    return ownership_sum(ctx->ownership, 0, addr_wire(&reply->src, family), size) ^ dst_term ^
           ownership_sum(ctx->ownership, 2 * size, &reply->src_port, sizeof(be16));
}

/* Moves on to a port whose replies come to this worker. False if there is none nearby. */
static __rte_always_inline bool skip_others(const struct worker_ctx *ctx, const struct pool *pool,
                                            unsigned rest, unsigned *port, enum family family)
{
    enum { RUNS = 3 }; /* of ports with one high byte */
    const struct ownership *ownership = ctx->ownership;
    const uint8_t(*terms)[256] = &ownership->terms[2 * addr_size(family) + sizeof(be16)];
    const uint8_t worker = ctx->worker;

    for (unsigned run = 0; run < RUNS; run++) {
        unsigned high = rest ^ terms[0][*port >> 8];
        unsigned last = RTE_MIN(*port | UINT8_MAX, (unsigned)pool->ports.last);

        for (size_t low = *port & UINT8_MAX; low <= (last & UINT8_MAX); low++) {
            if (ownership->reta[high ^ terms[1][low]] == worker) {
                *port = (*port & ~UINT8_MAX) | low;
                return true;
            }
        }
        *port = step(pool, last);
    }
    return false;
}

static __rte_always_inline void prefetch_quarantine(const struct worker_ctx *ctx,
                                                    struct tuple reply, unsigned port)
{
    struct prefetches list;

    list.count = 0;
    reply.dst_port = htons(port);
    quarantine_prefetch(ctx, &list, &reply, PORT_OF_FLOW);
    prefetch_all(&list);
}

/* For the next flow between these addresses, which comes at least one whole set-up later. */
static __rte_always_inline void prefetch_port(const struct worker_ctx *ctx, struct tuple reply,
                                              unsigned port, enum family family)
{
    tuple_set_ports(&reply, reply.src_port, htons(port));

    struct hash_slot slot = flow_table_slot(&ctx->flows, tuple_key(&reply, family));

    __builtin_prefetch(&ctx->flows.index.buckets[slot.bucket], 1);
    /* A lone worker takes every port, so it needs a new line of the quarantine only now and then.
     */
    if (ctx->workers > 1)
        prefetch_quarantine(ctx, reply, port);
    else if (port % QUARANTINE_PORTS_A_LINE == 0)
        prefetch_quarantine(ctx, reply, port + QUARANTINE_PORTS_A_LINE - 1);
}

static __rte_always_inline bool take(struct worker_ctx *ctx, struct flow *flow,
                                     const struct pool *pool, const struct tuple *client,
                                     struct tuple *reply, enum family family)
{
    if (unlikely(!pool->address_count[family]))
        return false;

    uint32_t paired = pool_paired_with(pool, family, &client->src);

    reply->dst = pool->addresses[family][paired];

    uint16_t *cursor = cursor_of(ctx, flow, reply);

    if (unlikely(!port_range_has(pool->ports, *cursor)))
        *cursor = random_port(ctx, pool);

    unsigned port = *cursor;
    unsigned rest =
        ctx->workers > 1 ? hash_but_port(ctx, reply, pool->rss_terms[family][paired], family) : 0;

    if (ctx->workers > 1 && !skip_others(ctx, pool, rest, &port, family))
        return false;
    tuple_set_ports(reply, reply->src_port, htons(port));

    struct hash_slot slot = flow_table_slot(&ctx->flows, tuple_key(reply, family));

    if (unlikely(tag_index_candidate(&ctx->flows.index, slot) != TAG_ABSENT ||
                 (pool->has_reserved &&
                  snapshot_reserves(ctx->snapshot, &reply->dst, reply->protocol, port)) ||
                 quarantine_left_ms(ctx, reply, PORT_OF_FLOW, client) ||
                 !flow_index_at(&ctx->flows, flow, REPLY, reply, slot, family)))
        return false;
    flow_count_port(ctx, flow, pool);
    flow->reply_indexed = true;
    port = step(pool, port);
    if (ctx->workers > 1)
        skip_others(ctx, pool, rest, &port, family);
    *cursor = port;
    prefetch_port(ctx, *reply, port, family);
    return true;
}

bool port_cursor_take(struct worker_ctx *ctx, struct flow *flow, const struct pool *pool,
                      const struct tuple *client, struct tuple *reply)
{
    return !ctx->dry_run && BY_FAMILY(reply, take, ctx, flow, pool, client, reply);
}
