/* Notes from the other nodes, and what happens when their flows and this node's want one tuple. */
#include <rte_ring.h>

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "engine/handoff/stub.h"
#include "engine/setup/flow_import_export.h"
#include "engine/setup/flow_setup.h"
#include "sync.h"

enum { ROUNDS_MAX = 3 };

static void pass_to_owner_of(struct worker_ctx *ctx, struct note *note, const struct tuple *tuple)
{
    note->to = node_bit(NODE_SELF);
    note->worker = ownership_of(ctx->ownership, tuple);
    ctx->session_sync->counters.copies_refused += !sync_post(ctx, note);
}

/* The tuple's holder may be at any worker, and so may the news that it has closed. */
static void contest_refusal(struct worker_ctx *ctx, const struct flow *flow, enum drop reason)
{
    struct note note = sync_describe(ctx, flow, NOTE_CONTEST);

    note.rounds = share_of(ctx, flow)->rounds + 1;
    if (reason == DROP_TUPLE_IN_USE && note.rounds <= ROUNDS_MAX)
        pass_to_owner_of(ctx, &note, &note.flow.tuples[REPLY]);
    else
        ctx->session_sync->counters.copies_refused++;
}

void sync_after_steps(struct worker_ctx *ctx, const struct flow *flow, enum drop verdict)
{
    /* Replies that waited for a copy go on only now that it has their tuple. */
    if (flow->imported && verdict != FLOW_SETUP_WAITS)
        peer_lookup_satisfy(ctx, (struct tuple[]){ctx_tuple(ctx, flow, REPLY)});
    if (verdict > DROP_NONE && flow_is_shared(ctx, flow))
        contest_refusal(ctx, flow, verdict);
}

static void make_copy(struct worker_ctx *ctx, const struct note *note)
{
    struct flow *flow = flow_import(ctx, &note->flow);

    if (!flow) {
        ctx->session_sync->counters.copies_refused++;
        return;
    }
    *share_of(ctx, flow) = (struct share){
        .known_ms = flow->seen_ms,
        .owner = note->owner,
        .guest = sync_keepers(ctx, note->owner) & node_bit(note->from) ? NODE_SELF : note->from,
        .phase = flow_phase(flow),
        .shared = true,
        .unaware = note->unaware,
        .stale = 1 << ORIGINAL | 1 << REPLY,
        .rounds = note->rounds,
    };
    ctx->session_sync->counters.copies_made += !note->rounds;

    enum drop verdict = flow_import_rejoin(ctx, flow, &note->flow);

    sync_after_steps(ctx, flow, verdict);
    flow_setup_finish(ctx, flow, NULL, verdict);
    if (flow->flags & FLOW_LIVE)
        peer_lookup_satisfy(ctx, &note->flow.tuples[ORIGINAL]);
}

static bool is_closed(enum flow_state state)
{
    return flow_state_class(state) == CLASS_CLOSED;
}

/* A client has one connection on a tuple, so it is the one that was used last. */
static bool succeeds(const struct worker_ctx *ctx, const struct portable_flow *in,
                     const struct flow *holder)
{
    uint32_t now = ctx->now_ms;

    return is_closed(holder->state)
               ? in->age_ms < now - holder->created_ms || !is_closed(portable_state(in))
               : in->idle_ms < now - holder->seen_ms &&
                     (in->age_ms < now - holder->created_ms || !is_closed(portable_state(in)));
}

/* A pending flow cannot end before its answer is in. */
static bool must_wait_for(const struct flow *flow)
{
    return flow && flow->flags & FLOW_PENDING;
}

static bool take_flow(struct worker_ctx *ctx, const struct note *note)
{
    const struct portable_flow *in = &note->flow;
    struct match holder = flow_table_find(&ctx->flows, &in->tuples[ORIGINAL]);
    bool kept = sync_keepers(ctx, note->owner) & node_bit(NODE_SELF);

    if (holder.flow && replica_is_same(ctx, holder.flow, in)) {
        if (!(sync_keepers(ctx, note->owner) & node_bit(note->from)))
            share_of(ctx, holder.flow)->guest = note->from;
        if (replica_merge(ctx, holder.flow, in))
            peer_lookup_satisfy(ctx, &in->tuples[ORIGINAL]);
        else if (note->kind == NOTE_ANSWER)
            peer_lookup_hear_nothing(ctx, &in->tuples[ORIGINAL], note);
        return true;
    }
    if (must_wait_for(holder.flow) || !message_can_ask_all(ctx))
        return false;
    if ((!kept && note->kind != NOTE_ANSWER) || portable_has_expired(ctx, in) ||
        (holder.flow && !succeeds(ctx, in, holder.flow)))
        return true;
    if (holder.flow)
        flow_end(ctx, holder.flow);
    make_copy(ctx, note);
    return true;
}

static bool take_end(struct worker_ctx *ctx, const struct note *note)
{
    struct flow *flow = flow_table_find(&ctx->flows, &note->flow.tuples[ORIGINAL]).flow;

    if (must_wait_for(flow))
        return false;
    if (flow && replica_is_same(ctx, flow, &note->flow))
        flow_end(ctx, flow);
    return true;
}

/*
 * Of two open flows the older wins. But a node that had all its flows gives a tuple out only when
 * the last flow on it has ended, and then the older is a copy that never heard so.
 */
static bool older_wins(const struct note *older, const struct note *younger)
{
    return older->owner != younger->owner || younger->unaware ||
           (uint64_t)older->flow.idle_ms + TIME_SLACK_MS < younger->flow.age_ms;
}

static bool wins(const struct note *challenger, const struct note *holder)
{
    bool closed = is_closed(portable_state(&challenger->flow));
    bool is_older = challenger->flow.age_ms > holder->flow.age_ms;

    if (is_closed(portable_state(&holder->flow)))
        return !closed || !is_older;
    if (closed)
        return !is_older && !older_wins(holder, challenger);
    return is_older ? older_wins(challenger, holder) : !older_wins(holder, challenger);
}

static void give_way(struct worker_ctx *ctx, struct flow *flow)
{
    if (!is_closed(flow->state)) {
        ctx->session_sync->counters.conflicts++;
        /* Only the client is told: to the server the tuple is the winner's. */
        if (flow->protocol == IPPROTO_TCP && !flow_is_copy(ctx, flow))
            tcp_reset(ctx, flow, ORIGINAL);
    }
    flow_end(ctx, flow);
}

static bool contest(struct worker_ctx *ctx, struct note *note)
{
    const struct tuple *reply = &note->flow.tuples[REPLY];
    struct flow *holder = flow_table_find(&ctx->flows, reply).flow;
    unsigned elsewhere = holder ? WORKER_NONE : stub_worker(ctx, reply);

    if (must_wait_for(holder))
        return false;
    if (elsewhere != WORKER_NONE) {
        note->to = node_bit(NODE_SELF);
        note->worker = elsewhere;
        return sync_post(ctx, note);
    }
    if (holder && !replica_is_same(ctx, holder, &note->flow)) {
        struct note held = sync_describe(ctx, holder, NOTE_FLOW);

        held.unaware |= !flow_is_shared(ctx, holder) && !MEMBERSHIP(ctx, complete);
        if (!wins(note, &held))
            return true;
        give_way(ctx, holder);
    }
    note->kind = NOTE_ANSWER;
    pass_to_owner_of(ctx, note, &note->flow.tuples[ORIGINAL]);
    return true;
}

/* False if it has to be tried again. */
static bool act_on(struct worker_ctx *ctx, struct note *note)
{
    switch ((enum note_kind)note->kind) {
    case NOTE_FLOW:
    case NOTE_ANSWER:
        return take_flow(ctx, note);
    case NOTE_END:
        return take_end(ctx, note);
    case NOTE_CONTEST:
        return contest(ctx, note);
    case NOTE_PAGE:
        return replicas_page(ctx, note);
    case NOTE_CLIENT:
        persistence_import(ctx, &note->client);
        break;
    case NOTE_QUESTION:
        replicas_answer(ctx, note);
        break;
    case NOTE_NO:
    case NOTE_NOT_YET:
        peer_lookup_hear_nothing(ctx, &note->tuple, note);
        break;
    }
    return true;
}

bool sync_has_note(struct worker_ctx *ctx)
{
    struct session_sync *sync = ctx->session_sync;

    return sync->has_next ||
           rte_ring_sc_dequeue_elem(sync->in, &sync->next, sizeof(sync->next)) == 0;
}

bool sync_act_on_note(struct worker_ctx *ctx)
{
    struct session_sync *sync = ctx->session_sync;

    sync->has_next = !act_on(ctx, &sync->next);
    /* A page is a turn's work by itself. */
    return !sync->has_next && sync->next.kind != NOTE_PAGE;
}
