/*
 * Each backend's flows go round its service's pool in order, so the next place is the longest
 * unused, and nearly always free. port_alloc.c searches when it is not.
 */
#include "engine/nat/quarantine.h"
#include "steps.h"

enum { PREFETCH_FLOWS = 8 };

/* A place is an address's index, and then a port. */
static __rte_always_inline void move_to(struct tuple *reply, const struct addr *addresses,
                                        uint64_t place)
{
    reply->dst = addresses[place >> 32];
    tuple_set_ports(reply, reply->src_port, htons((uint16_t)place));
}

/* As port_search_step(). */
static __rte_always_inline uint64_t step(const struct pool *pool, uint64_t place,
                                         enum family family)
{
    if ((place >> 32) + 1 < pool->address_count[family])
        return place + (1ULL << 32);
    return (uint32_t)place < pool->ports.last ? (uint32_t)place + 1u : pool->ports.first;
}

/* Toeplitz is linear, so the backend's part of the hash is the same for every place. */
static __rte_always_inline unsigned hash_of_source(const struct worker_ctx *ctx,
                                                   const struct tuple *reply, enum family family)
{
    unsigned size = addr_size(family);

    return ownership_sum(ctx->ownership, 0, addr_wire(&reply->src, family), size) ^
           ownership_sum(ctx->ownership, 2 * size, &reply->src_port, sizeof(be16));
}

/* Moves on to a place whose replies come to this worker. False if there is none nearby. */
static __rte_always_inline bool skip_others(const struct worker_ctx *ctx, const struct pool *pool,
                                            unsigned source, uint64_t *place, enum family family)
{
    enum { STEPS_A_WORKER = 8 };
    const struct ownership *ownership = ctx->ownership;
    const uint8_t *terms = pool->rss_terms[family], worker = ctx->worker;
    unsigned size = addr_size(family);

    for (int steps = STEPS_A_WORKER * (int)ctx->workers; steps > 0;) {
        be16 port = htons((uint16_t)*place);
        unsigned rest =
            source ^ ownership_sum(ownership, 2 * size + sizeof(be16), &port, sizeof(port));
        uint32_t first = *place >> 32, end = RTE_MIN(pool->address_count[family], first + steps);

        for (uint64_t at = first; at < end; at++) {
            if (ownership->reta[rest ^ terms[at]] == worker) {
                *place = at << 32 | (uint32_t)*place;
                return true;
            }
        }
        steps -= (int)(end - first);
        *place = step(pool, (end - 1ULL) << 32 | (uint32_t)*place, family);
    }
    return false;
}

/* For the backend's next flows. */
static __rte_always_inline void prefetch_ahead_of(const struct worker_ctx *ctx,
                                                  const struct pool *pool, struct tuple reply,
                                                  unsigned source, uint64_t place,
                                                  enum family family)
{
    struct prefetches list;

    list.count = 0;
    for (unsigned i = 0; i < PREFETCH_FLOWS; i++, place = step(pool, place, family)) {
        if (ctx->workers > 1)
            skip_others(ctx, pool, source, &place, family);
        move_to(&reply, pool->addresses[family], place);
        prefetch_bucket_later(&list, &ctx->flows.index,
                              flow_table_slot(&ctx->flows, tuple_key(&reply, family)));
        quarantine_prefetch(ctx, &list, &reply, PORT_OF_FLOW);
    }
    prefetch_all(&list);
}

static __rte_noinline void prefetch_ahead(const struct worker_ctx *ctx, const struct pool *pool,
                                          const struct tuple *reply, unsigned source,
                                          uint64_t place)
{
    BY_FAMILY(reply, prefetch_ahead_of, ctx, pool, *reply, source, place);
}

static __rte_always_inline bool take(struct worker_ctx *ctx, struct flow *flow,
                                     const struct pool *pool, const struct tuple *client,
                                     struct tuple *reply, enum family family)
{
    uint64_t *cursor = &ctx->accounts[flow->id].cursor, place = *cursor;
    unsigned source = ctx->workers > 1 ? hash_of_source(ctx, reply, family) : 0;

    if (unlikely(place >> 32 >= pool->address_count[family] ||
                 !port_range_has(pool->ports, (uint32_t)place)) ||
        (ctx->workers > 1 && !skip_others(ctx, pool, source, &place, family)))
        return false;
    move_to(reply, pool->addresses[family], place);

    struct hash_slot slot = flow_table_slot(&ctx->flows, tuple_key(reply, family));

    if (unlikely(tag_index_candidate(&ctx->flows.index, slot) != TAG_ABSENT ||
                 (pool->has_reserved && snapshot_reserves(ctx->snapshot, &reply->dst,
                                                          reply->protocol, (uint16_t)place)) ||
                 quarantine_left_ms(ctx, reply, PORT_OF_FLOW, client) ||
                 !flow_index_at(&ctx->flows, flow, REPLY, reply, slot, family)))
        return false;
    flow_count_port(ctx, flow, pool);
    flow->reply_indexed = true;
    *cursor = step(pool, place, family);
    if (ctx->accounts[flow->id].created % PREFETCH_FLOWS == 0)
        prefetch_ahead(ctx, pool, reply, source, *cursor);
    return true;
}

bool port_cursor_take(struct worker_ctx *ctx, struct flow *flow, const struct pool *pool,
                      const struct tuple *client, struct tuple *reply)
{
    return !ctx->dry_run && BY_FAMILY(reply, take, ctx, flow, pool, client, reply);
}
