/* Notes from the other nodes, and what happens when their flows and this node's want one tuple. */
#include <rte_ring.h>

#include "weir/engine/transfer.h"

#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "engine/pipeline/slowpath.h"
#include "engine/setup/flow_import_export.h"
#include "engine/tcp/tcp.h"
#include "sync.h"

enum { NOTES_A_TURN = 64, ROUNDS_MAX = 3 };

static void pass_to_owner_of(struct engine *engine, struct note *note, const struct tuple *tuple)
{
    note->to = node_bit(NODE_SELF);
    note->worker = ownership_of(engine->ownership, tuple);
    engine->session_sync->counters.copies_refused += !sync_post(engine, note);
}

/* The tuple's holder may be at any worker, and so may the news that it has closed. */
void replica_refused(struct engine *engine, const struct flow *flow, enum drop reason)
{
    struct note note = sync_describe(engine, flow, NOTE_CONTEST);

    note.rounds = share_of(engine, flow)->rounds + 1;
    if (reason == DROP_TUPLE_IN_USE && note.rounds <= ROUNDS_MAX)
        pass_to_owner_of(engine, &note, &note.flow.tuples[REPLY]);
    else
        engine->session_sync->counters.copies_refused++;
}

static void make_copy(struct engine *engine, const struct note *note)
{
    struct flow *flow = flow_import(engine, &note->flow);

    if (!flow) {
        engine->session_sync->counters.copies_refused++;
        return;
    }
    *share_of(engine, flow) = (struct share){
        .known_ms = flow->seen_ms,
        .owner = note->owner,
        .guest = sync_keepers(engine, note->owner) & node_bit(note->from) ? NODE_SELF : note->from,
        .phase = flow_phase(flow),
        .shared = true,
        .unaware = note->unaware,
        .stale = 1 << ORIGINAL | 1 << REPLY,
        .rounds = note->rounds,
    };
    engine->session_sync->counters.copies_made += !note->rounds;
    flow_import_finish(engine, flow, &note->flow);
    if (flow->flags & FLOW_LIVE)
        peer_lookup_satisfy(engine, &note->flow.tuples[ORIGINAL]);
}

static bool is_closed(enum flow_state state)
{
    return flow_state_class(state) == CLASS_CLOSED;
}

/* A client has one connection on a tuple, so it is the one that was used last. */
static bool succeeds(const struct engine *engine, const struct portable_flow *in,
                     const struct flow *holder)
{
    uint32_t now = engine->now_ms;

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

static bool take_flow(struct engine *engine, const struct note *note)
{
    const struct portable_flow *in = &note->flow;
    struct match holder = flow_table_find(&engine->flows, &in->tuples[ORIGINAL]);
    bool kept = sync_keepers(engine, note->owner) & node_bit(NODE_SELF);

    if (holder.flow && replica_is_same(engine, holder.flow, in)) {
        if (!(sync_keepers(engine, note->owner) & node_bit(note->from)))
            share_of(engine, holder.flow)->guest = note->from;
        if (replica_merge(engine, holder.flow, in))
            peer_lookup_satisfy(engine, &in->tuples[ORIGINAL]);
        else if (note->kind == NOTE_ANSWER)
            peer_lookup_hear_nothing(engine, &in->tuples[ORIGINAL], note);
        return true;
    }
    if (must_wait_for(holder.flow) || !message_can_ask_all(engine))
        return false;
    if ((!kept && note->kind != NOTE_ANSWER) || portable_has_expired(engine, in) ||
        (holder.flow && !succeeds(engine, in, holder.flow)))
        return true;
    if (holder.flow)
        flow_end(engine, holder.flow);
    make_copy(engine, note);
    return true;
}

static bool take_end(struct engine *engine, const struct note *note)
{
    struct flow *flow = flow_table_find(&engine->flows, &note->flow.tuples[ORIGINAL]).flow;

    if (must_wait_for(flow))
        return false;
    if (flow && replica_is_same(engine, flow, &note->flow))
        flow_end(engine, flow);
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

static void give_way(struct engine *engine, struct flow *flow)
{
    if (!is_closed(flow->state)) {
        engine->session_sync->counters.conflicts++;
        /* Only the client is told: to the server the tuple is the winner's. */
        if (flow->protocol == IPPROTO_TCP && !flow_is_copy(engine, flow))
            tcp_reset(engine, flow, ORIGINAL);
    }
    flow_end(engine, flow);
}

static bool contest(struct engine *engine, struct note *note)
{
    const struct tuple *reply = &note->flow.tuples[REPLY];
    struct flow *holder = flow_table_find(&engine->flows, reply).flow;
    unsigned elsewhere = holder ? WORKER_NONE : stub_worker(engine, reply);

    if (must_wait_for(holder))
        return false;
    if (elsewhere != WORKER_NONE) {
        note->to = node_bit(NODE_SELF);
        note->worker = elsewhere;
        return sync_post(engine, note);
    }
    if (holder && !replica_is_same(engine, holder, &note->flow)) {
        struct note held = sync_describe(engine, holder, NOTE_FLOW);

        held.unaware |= !flow_is_shared(engine, holder) && !MEMBERSHIP(engine, complete);
        if (!wins(note, &held))
            return true;
        give_way(engine, holder);
    }
    note->kind = NOTE_ANSWER;
    pass_to_owner_of(engine, note, &note->flow.tuples[ORIGINAL]);
    return true;
}

/* False if it has to be tried again. */
static bool act_on(struct engine *engine, struct note *note)
{
    switch ((enum note_kind)note->kind) {
    case NOTE_FLOW:
    case NOTE_ANSWER:
        return take_flow(engine, note);
    case NOTE_END:
        return take_end(engine, note);
    case NOTE_CONTEST:
        return contest(engine, note);
    case NOTE_PAGE:
        return replicas_page(engine, note);
    case NOTE_CLIENT:
        engine_import_client(engine, &note->client);
        break;
    case NOTE_QUESTION:
        replicas_answer(engine, note);
        break;
    case NOTE_NO:
    case NOTE_NOT_YET:
        peer_lookup_hear_nothing(engine, &note->tuple, note);
        break;
    }
    return true;
}

bool replicas_work(struct engine *engine)
{
    struct session_sync *session_sync = engine->session_sync;
    unsigned count = 0;

    for (; count < NOTES_A_TURN; count++) {
        if (!session_sync->has_next &&
            rte_ring_sc_dequeue_elem(session_sync->in, &session_sync->next,
                                     sizeof(session_sync->next)) != 0)
            break;
        session_sync->has_next = !act_on(engine, &session_sync->next);
        dispatch_again(engine);
        /* A page is a turn's work by itself. */
        if (session_sync->has_next || session_sync->next.kind == NOTE_PAGE)
            return true;
    }
    return count > 0;
}
