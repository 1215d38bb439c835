/* Counts the connections on each retired address. */
#include "retired.h"

#include "weir/net/rewrite.h"

#include "flow_life.h"

struct entry {
    struct store_key key;
    struct retired_use use;
};

static uint32_t capacity_for(uint32_t records)
{
    return RTE_MIN(records, (uint32_t)RETIRED_MAX);
}

size_t retired_bytes(uint32_t records)
{
    return store_bytes(capacity_for(records), STORE_OF(struct entry));
}

bool retired_create(struct worker_ctx *ctx, uint32_t records, int socket, struct random *random)
{
    return store_create(&ctx->conntrack->retired, capacity_for(records), STORE_OF(struct entry),
                        socket, random);
}

/* Whether it is the other as NAT64 writes it, behind a prefix of any length. */
static bool embeds(const struct addr *addr, const struct addr *other)
{
    static const uint8_t lengths[] = {32, 40, 48, 56, 64, 96};

    if (addr_family(addr) != IPV6 || addr_family(other) != IPV4)
        return false;
    for (size_t i = 0; i < RTE_DIM(lengths); i++) {
        struct addr embedded = addr_extract(&(struct prefix){*addr, lengths[i]}, addr);

        if (addr_equal(&embedded, other))
            return true;
    }
    return false;
}

/* What a side sends to is weir's if it is not the other side itself. The rule may be long gone. */
static bool sends_to_retired(const struct worker_ctx *ctx, const struct flow *flow, enum side side)
{
    struct addr dst = ctx_tuple(ctx, flow, side).dst;
    struct addr other = ctx_tuple(ctx, flow, side_other(side)).src;

    return !(side == REPLY && flow->flags & FLOW_ONE_WAY) && !addr_equal(&dst, &other) &&
           !snapshot_configures(ctx->snapshot, &dst) && !embeds(&dst, &other);
}

static void note_change(struct worker_ctx *ctx)
{
    __atomic_store_n(&ctx->conntrack->retired_changes, ctx->conntrack->retired_changes + 1,
                     __ATOMIC_RELAXED);
}

static void count_in(struct worker_ctx *ctx, struct flow *flow, enum side side)
{
    struct store_key key = {.addr = ctx_tuple(ctx, flow, side).dst};
    struct entry *entry = store_find(&ctx->conntrack->retired, &key);
    const struct target *target = ctx_target(ctx, flow->id);
    bool is_source = side == (flow->inbound ? ORIGINAL : REPLY);
    const struct pool *pool = target->rule      ? target->rule->pool
                              : target->service ? target->service->pool
                                                : NULL;

    if (!entry && (entry = store_add(&ctx->conntrack->retired, &key))) {
        entry->use = (struct retired_use){.address.addr = key.addr};
        note_change(ctx);
    }
    if (!entry)
        return;
    if (is_source && pool)
        entry->use.address.pool = pool->id;
    if (is_source && !flow_is_copy(ctx, flow) && !entry->use.address.active) {
        entry->use.address.active = true;
        note_change(ctx);
    }
    entry->use.connections++;
    flow->retired |= 1 << side;
}

static void count_out(struct worker_ctx *ctx, struct flow *flow, enum side side)
{
    struct entry *entry = store_find(&ctx->conntrack->retired,
                                     &(struct store_key){.addr = ctx_tuple(ctx, flow, side).dst});

    flow->retired &= ~(1 << side);
    if (--entry->use.connections)
        return;
    store_remove(&ctx->conntrack->retired, entry);
    note_change(ctx);
}

void retired_review(struct worker_ctx *ctx, struct flow *flow)
{
    bool open = flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED;

    for (enum side side = ORIGINAL; side < SIDES; side++) {
        bool counted = flow->retired & 1 << side;

        if (counted != (open && sends_to_retired(ctx, flow, side)))
            (counted ? count_out : count_in)(ctx, flow, side);
    }
}

void retired_forget(struct worker_ctx *ctx, struct flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++)
        if (flow->retired & 1 << side)
            count_out(ctx, flow, side);
}

unsigned retired_list(const struct worker_ctx *ctx, struct retired_use uses[RETIRED_MAX])
{
    unsigned count = 0;

    for (uint32_t slot = 0; slot < ctx->conntrack->retired.extent; slot++) {
        const struct entry *entry = store_used_at(&ctx->conntrack->retired, slot);

        if (entry)
            uses[count++] = entry->use;
    }
    return count;
}
