/*
 * A first packet waits while this node may lack flows whose ports it could be given. So does a
 * datagram of a flow from before a stop or a long pause, whose port a peer may have given away.
 */
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "sync.h"

/* After that the client tries again by itself. */
enum { PATIENCE_MS = 500, HELD_MAX = HOLD_MAX / 4 };
/* A little less than the silence after which the peers go on without a node. */
enum { ABSENCE_MS = 2500 };
/* A peer that is within reach has met a starting node by then. */
enum { MEETING_MS = 500 };

void sync_note_use(struct worker_ctx *ctx, uint64_t homes)
{
    uint64_t *used = &ctx->session_sync->used_homes;

    if (homes & ~__atomic_load_n(used, __ATOMIC_RELAXED))
        __atomic_fetch_or(used, homes, __ATOMIC_RELAXED);
}

bool hold_back_takes(struct worker_ctx *ctx, struct packet *packet, uint64_t homes)
{
    struct held_back *held = &ctx->session_sync->held_back;

    if (!MEMBERSHIP(ctx, admitting) || hold_length(ctx, held->queue) >= HELD_MAX)
        return false;
    sync_note_use(ctx, homes);
    if (!held->queue)
        *held = (struct held_back){.since_ms = ctx->now_ms};
    held->closed |= homes & homes_closed(ctx);
    packet_meta(packet->mbuf)->flags |= META_ASKED;
    hold_add(ctx, &held->queue, HELD_MAX, packet->mbuf, "for the other nodes' flows");
    return true;
}

/* Then nobody will confirm the restored flows. */
static bool starts_alone(const struct worker_ctx *ctx)
{
    uint64_t began_ms = ctx->session_sync->began_ms;

    return began_ms && ctx->now_ms >= began_ms + MEETING_MS && !MEMBERSHIP(ctx, admitting) &&
           !MEMBERSHIP(ctx, connected) && homes_closed(ctx) != UINT64_MAX;
}

bool hold_back_takes_suspect(struct worker_ctx *ctx, struct flow *flow, struct packet *packet)
{
    uint64_t homes = homes_of(ctx, flow->id);

    if (!(homes & homes_closed(ctx)) || flow->from_host || starts_alone(ctx)) {
        sync_state_of(ctx, flow)->suspect = false;
        return false;
    }
    if (!hold_back_takes(ctx, packet, homes))
        packet_drop(ctx, packet->mbuf, DROP_NOT_IN_SYNC);
    return true;
}

bool hold_back_notes_absence(struct worker_ctx *ctx)
{
    struct copies *copies = ctx->copies;

    if (ctx->now_ms < copies->turn_ms + ABSENCE_MS || copies->absent_ms == copies->turn_ms)
        return false;
    copies->absent_ms = copies->turn_ms;
    /* At once, since a review would reach most flows after their packets. */
    for (uint32_t number = 0; number < ctx->flows.extent; number++)
        copies->states[number].suspect = true;
    return true;
}

void hold_back_work(struct worker_ctx *ctx)
{
    struct held_back *held = &ctx->session_sync->held_back;

    if (!ctx->copies->turn_ms)
        ctx->session_sync->began_ms = ctx->now_ms;
    ctx->copies->resumed_ms = worker_resumed_ms(ctx);
    ctx->copies->turn_ms = ctx->now_ms;
    if (!held->queue)
        return;
    if (!held->closed || held->closed & ~homes_closed(ctx))
        hold_release(ctx, &held->queue);
    else if (ctx->now_ms >= held->since_ms + PATIENCE_MS)
        hold_drop(ctx, &held->queue, DROP_NOT_IN_SYNC);
}
