/* Two lists of unresolved hops, oldest first: those that hold packets, and those that do not. */
#include "unresolved.h"

#include "engine/core/hold_queue.h"

enum {
    HELD_FOR_ONE_MAX = 1024,
    HELD_FOR_ALL_MAX = HOLD_MAX / 2,
    /* So many of a hop's packets are held even if older ones must go. */
    HELD_FOR_ONE_MIN = 8,
};

static struct hop *linked(const struct worker_ctx *ctx, uint16_t link)
{
    return link ? hop_at(ctx->hops, link - 1) : NULL;
}

static struct hop_list *list_of(struct worker_ctx *ctx, const struct hop *hop)
{
    return hop->held ? &ctx->hops->holding : &ctx->hops->idle;
}

void unresolved_add(struct worker_ctx *ctx, struct hop *hop)
{
    struct hop_list *list = list_of(ctx, hop);
    uint16_t link = (hop->ref & HOP_SLOT_MASK) + 1;

    hop->older = list->newest;
    hop->newer = 0;
    *(hop->older ? &linked(ctx, hop->older)->newer : &list->oldest) = link;
    list->newest = link;
    ctx->hops->unresolved++;
}

void unresolved_remove(struct worker_ctx *ctx, struct hop *hop)
{
    struct hop_list *list = list_of(ctx, hop);

    *(hop->older ? &linked(ctx, hop->older)->newer : &list->oldest) = hop->newer;
    *(hop->newer ? &linked(ctx, hop->newer)->older : &list->newest) = hop->older;
    ctx->hops->unresolved--;
}

void unresolved_drop_held(struct worker_ctx *ctx, struct hop *hop, enum drop reason)
{
    unresolved_remove(ctx, hop);
    ctx->hops->held -= hold_length(ctx, hop->held);
    hold_drop(ctx, &hop->held, reason);
    unresolved_add(ctx, hop);
}

void unresolved_hold(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame)
{
    struct hops *hops = ctx->hops;

    if (hops->held >= HELD_FOR_ALL_MAX && hold_length(ctx, hop->held) < HELD_FOR_ONE_MIN)
        unresolved_drop_held(ctx, linked(ctx, hops->holding.oldest), DROP_HOLD_FULL);

    unsigned limit = hops->held < HELD_FOR_ALL_MAX ? HELD_FOR_ONE_MAX : 0;
    bool changes_list = !hop->held;

    if (changes_list)
        unresolved_remove(ctx, hop);
    hops->held += hold_add(ctx, &hop->held, limit, frame, "for its next hop");
    if (changes_list)
        unresolved_add(ctx, hop);
}

/* Half of the table, or what the resolved hops have left of it. */
static uint32_t most_unresolved(const struct hops *hops)
{
    return RTE_MIN((hops->store.capacity + 1) / 2,
                   hops->store.capacity - hops->store.count + hops->unresolved);
}

bool unresolved_has_room(const struct worker_ctx *ctx)
{
    return ctx->hops->unresolved < most_unresolved(ctx->hops);
}

void unresolved_trim(struct worker_ctx *ctx)
{
    struct hops *hops = ctx->hops;
    uint32_t most = most_unresolved(hops);

    while (hops->unresolved > most - most / 4)
        hop_remove(ctx, linked(ctx, hops->idle.oldest ? hops->idle.oldest : hops->holding.oldest));
}
