/*
 * Which flows the state file has yet to hear of. An event only marks a byte, which costs far less
 * than the queue of flow events, and journal.c passes over those bytes four times a second.
 */
#pragma once

#include "engine/core/context.h"

enum journal_mark {
    /* Each pass shifts these bits down, and looks at a flow that has only the last one left. */
    MARK_CHANGED = 1 << 0,
    MARK_OPENED = 1 << 3,
    MARKS_WAITING = 0xf,
    MARK_TOLD = 1 << 4,
    MARK_END_DUE = 1 << 5, /* the record's last flow was told, and its end was not */
};

/* A handshake is repeated by its ends, and nothing is lost with a flow that has closed. */
static inline bool flow_is_worth_keeping(const struct flow *flow)
{
    if (!flow_is_running(flow) || flow->flags & FLOW_DETACHED)
        return false;
    if (flow->protocol != IPPROTO_TCP)
        return !flow->one_packet || flow->state != STATE_UDP_ANSWERED;
    return flow_is_established_tcp(flow) && flow->state != STATE_TCP_CONNECTING;
}

static inline void journal_note_opening(struct worker_ctx *ctx, const struct flow *flow)
{
    ctx->journal_marks[flow_number(&ctx->flows, flow)] |= MARK_OPENED;
}

static inline void journal_note_end(struct worker_ctx *ctx, const struct flow *flow)
{
    uint32_t number = flow_number(&ctx->flows, flow);

    if (likely(!(ctx->journal_marks[number] & MARK_TOLD)))
        return;
    ctx->journal_marks[number] = MARK_END_DUE;
    ctx->journal_stamps[number] = 0;
}

/* Once the record has changed. */
static inline void journal_note_change(struct worker_ctx *ctx, const struct flow *flow)
{
    uint8_t marks = ctx->journal_marks[flow_number(&ctx->flows, flow)] |= MARK_CHANGED;

    if (unlikely(marks & MARK_TOLD) && !flow_is_worth_keeping(flow))
        journal_note_end(ctx, flow);
}
