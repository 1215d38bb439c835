/* What another node has seen of a flow, added to what this one has. The order does not matter. */
#include "engine/conntrack/flow_life.h"
#include "engine/setup/flow_import_export.h"
#include "engine/tcp/tcp.h"
#include "sync.h"

bool replica_is_same(const struct worker_ctx *ctx, const struct flow *flow,
                     const struct wire_flow *in)
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct tuple tuple = ctx_tuple(ctx, flow, side);

        if (!tuple_equal(&tuple, &in->tuples[side]))
            return false;
    }
    if (flow->protocol != IPPROTO_TCP)
        return true;
    /* Two nodes may have passed one SYN on with different numbers. */
    if (flow->seq_offset[ORIGINAL] != in->sides[ORIGINAL].seq_offset &&
        !(flow_seen_both_ways(flow, SEEN_SYN_ACKED) && wire_has_shaken_hands(in)))
        return false;
    return flow->isn == in->isn && flow->state != STATE_TCP_CONNECTING;
}

/* The side's SYN passed through the other node, after this one had taken the flow. */
static void take_syn(struct flow *flow, const struct wire_flow *in, enum side side)
{
    flow->next[side] = in->sides[side].next;
    flow->acked[side] = in->sides[side].acked;
    flow->ts_last[side] = in->sides[side].ts_last;
    flow->seq_offset[side] = in->sides[side].seq_offset;
    flow->cookie_gap = in->cookie_gap;
    for (enum side each = ORIGINAL; each < SIDES; each++)
        flow_set_scale(flow, each, in->sides[each].scale);
}

/* Whether the other node has seen a packet that this one has not heard of. */
static bool has_run_elsewhere(const struct worker_ctx *ctx, const struct flow *flow,
                              const struct wire_flow *in)
{
    return (uint64_t)in->idle_ms + TIME_SLACK_MS < untold_ms(ctx, flow);
}

static void merge_side(struct worker_ctx *ctx, struct flow *flow, const struct wire_flow *in,
                       enum side side)
{
    const struct wire_side *from = &in->sides[side];

    if (!(from->seen & SEEN_SYN))
        return;
    if (!(flow->seen[side] & SEEN_SYN))
        take_syn(flow, in, side);
    if (serial_after(from->next, flow->next[side])) {
        flow->next[side] = from->next;
        flow->ts_last[side] = from->ts_last;
        /* A side that goes on beyond its RST did not send it. */
        flow->seen[side] &= ~SEEN_RESET;
        sync_mark_stale(ctx, flow);
    } else if (has_run_elsewhere(ctx, flow, in) && !tcp_seq_fits(flow, side, from->next)) {
        /* By more than 2 GiB, so that its numbers look like earlier ones. */
        sync_mark_stale(ctx, flow);
    }
    if (serial_after(from->acked, flow->acked[side]))
        flow->acked[side] = from->acked;
    flow->window[side] = RTE_MAX(flow->window[side], from->window);
    flow->seen[side] |= from->seen;
    /* The FIN and its acknowledgement may have passed through different nodes. */
    if (flow->seen[side] & SEEN_FIN && flow->acked[side] == flow->next[side])
        flow->seen[side] |= SEEN_FIN_ACKED;
}

static enum flow_state merge_tcp(struct worker_ctx *ctx, struct flow *flow,
                                 const struct wire_flow *in)
{
    for (enum side side = ORIGINAL; side < SIDES; side++)
        merge_side(ctx, flow, in, side);
    if (!(in->flags & WIRE_HEADER_DUE))
        flow->flags &= ~FLOW_HEADER_DUE;
    if (!(in->flags & WIRE_TOA_DUE))
        flow->flags &= ~FLOW_TOA_DUE;
    return tcp_state_of(flow);
}

bool replica_merge(struct worker_ctx *ctx, struct flow *flow, const struct sync_message *message)
{
    const struct wire_flow *in = &message->flow;
    bool was_told_to_all = message->kind == SYNC_FLOW && !message->resent;
    struct sync_state *sync = sync_state_of(ctx, flow);
    uint32_t now = ctx->now_ms, next[SIDES] = {flow->next[ORIGINAL], flow->next[REPLY]};
    enum flow_state state = flow->protocol == IPPROTO_TCP ? merge_tcp(ctx, flow, in)
                            : in->flags & WIRE_ANSWERED   ? wire_state(in)
                                                          : flow->state;

    /* A later packet elsewhere does not tell the others of the numbers that were seen here. */
    sync->dirty = sync->synced && state == STATE_TCP_ESTABLISHED && sync_has_news(ctx, flow);
    if (in->idle_ms < flow_idle_ms(ctx, flow))
        flow->seen_ms = now - in->idle_ms;
    /* An answer or a resend may echo what only this node and the sender know. */
    if (!sync->synced || (was_told_to_all && in->idle_ms < now - sync->known_ms))
        sync->known_ms = now - in->idle_ms;
    if (!sync->synced && flow->imported)
        sync_mark_stale(ctx, flow);
    sync->synced = true;
    /* Just after a pause, an update may be from before the peers went on alone. */
    if (sync->suspect && !message->suspect && (message->resent || homes_closed(ctx) != UINT64_MAX))
        sync->suspect = false;
    if (state != flow->state) {
        flow_set_state(ctx, flow, state);
        /* Two halves of a close make a state that no other holder may know yet. */
        if (state != wire_state(in))
            sync_tell(ctx, flow, SYNC_FLOW);
    }
    sync->phase = flow_phase(flow);
    sync_revive(ctx, flow);
    return memcmp(next, flow->next, sizeof(next)) != 0;
}
