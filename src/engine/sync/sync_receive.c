/* Messages from the other nodes, and conflicts between their flows and this node's. */
#include <rte_ring.h>

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/retired.h"
#include "engine/forward/forward.h"
#include "engine/handoff/stub.h"
#include "engine/setup/flow_import_export.h"
#include "engine/setup/flow_setup.h"
#include "sync.h"

enum { ROUNDS_MAX = 3 };
/* Longer than a peer's new flows can go unheard of while it still counts as up. */
enum { UNHEARD_MS = 5000 };

static void pass_to_owner_of(struct worker_ctx *ctx, struct sync_message *message,
                             const struct tuple *tuple)
{
    message->to = node_bit(NODE_SELF);
    message->worker = ownership_of(ctx->ownership, tuple);
    ctx->session_sync->counters.copies_refused += !sync_enqueue(ctx, message);
}

/* The tuple's holder may be at any worker, and so may the news that it has closed. */
static void conflict_refusal(struct worker_ctx *ctx, const struct flow *flow, enum drop reason)
{
    struct sync_message message = sync_describe(ctx, flow, SYNC_CONFLICT);

    message.rounds = sync_state_of(ctx, flow)->rounds + 1;
    if (reason == DROP_TUPLE_IN_USE && message.rounds <= ROUNDS_MAX)
        pass_to_owner_of(ctx, &message, &message.flow.tuples[REPLY]);
    else
        ctx->session_sync->counters.copies_refused++;
}

void sync_after_steps(struct worker_ctx *ctx, struct flow *flow, enum drop verdict)
{
    /* Replies that waited for a copy go on only now that it has their tuple. */
    if (flow->imported && verdict != FLOW_SETUP_WAITS)
        peer_lookup_satisfy(ctx, (struct tuple[]){ctx_tuple(ctx, flow, REPLY)});
    /* Its address may be a node's that has left, and must then be routed here. */
    if (flow->imported && verdict == DROP_NONE)
        retired_review(ctx, flow);
    if (verdict > DROP_NONE && flow_is_synced(ctx, flow))
        conflict_refusal(ctx, flow, verdict);
}

static uint64_t replicas_of(const struct worker_ctx *ctx, const struct sync_message *message)
{
    const struct wire_flow *flow = &message->flow;

    return sync_replicas(ctx, message->owner,
                         sync_home(ctx, flow->id, &flow->tuples[REPLY], message->owner));
}

static bool is_replica(const struct worker_ctx *ctx, const struct sync_message *message,
                       unsigned node)
{
    return replicas_of(ctx, message) & node_bit(node);
}

static bool is_from_carrier(const struct worker_ctx *ctx, const struct sync_message *message)
{
    return !message->unused && !is_replica(ctx, message, message->from);
}

static void make_copy(struct worker_ctx *ctx, const struct sync_message *message)
{
    struct flow *flow = flow_import(ctx, &message->flow);

    if (!flow) {
        ctx->session_sync->counters.copies_refused++;
        return;
    }
    *sync_state_of(ctx, flow) = (struct sync_state){
        .known_ms = flow->seen_ms,
        .owner = message->owner,
        .carrier = is_from_carrier(ctx, message) ? message->from : NODE_SELF,
        .phase = flow_phase(flow),
        .synced = true,
        .unsynced = message->unsynced,
        .suspect = message->suspect,
        .stale = 1 << ORIGINAL | 1 << REPLY,
        .rounds = message->rounds,
    };
    ctx->session_sync->counters.copies_made += !message->rounds;

    enum drop verdict = flow_import_rejoin(ctx, flow, &message->flow);

    sync_after_steps(ctx, flow, verdict);
    flow_setup_finish(ctx, flow, NULL, verdict);
    if (flow->flags & FLOW_LIVE)
        peer_lookup_satisfy(ctx, &message->flow.tuples[ORIGINAL]);
}

static bool is_closed(enum flow_state state)
{
    return flow_state_class(state) == CLASS_CLOSED;
}

/*
 * A SYN or a cookie that was repeated or late may have opened a flow on a second node. The client
 * goes on with only one. Above zero if that is the peer's, and zero if there is no telling.
 */
static int compare_twins(const struct wire_flow *in, const struct flow *holder)
{
    if (holder->protocol != IPPROTO_TCP || holder->isn != in->isn)
        return 0;

    bool shaken = flow_seen_both_ways(holder, SEEN_SYN_ACKED);

    if (!shaken || !wire_has_shaken_hands(in))
        return wire_has_shaken_hands(in) - shaken;

    uint32_t theirs = in->sides[ORIGINAL].acked - in->isn, ours = holder->acked[ORIGINAL] - in->isn;

    return (theirs > ours) - (theirs < ours);
}

/* A client has one connection on a tuple, so it is the one that was used last. */
static bool succeeds(const struct worker_ctx *ctx, const struct sync_message *message,
                     const struct flow *holder)
{
    const struct wire_flow *in = &message->flow;
    uint32_t now = ctx->now_ms;
    bool is_younger = in->age_ms < now - holder->created_ms;

    /* A suspect flow's last use is a guess, so it makes way for one that was opened after it. */
    if (message->suspect != flow_is_suspect(ctx, holder) && message->suspect != is_younger)
        return is_younger;
    return is_closed(holder->state) ? is_younger || !is_closed(wire_state(in))
                                    : in->idle_ms < flow_idle_ms(ctx, holder) &&
                                          (is_younger || !is_closed(wire_state(in)));
}

/* A pending flow cannot end before its answer is in. */
static bool must_wait_for(const struct flow *flow)
{
    return flow && flow->flags & FLOW_PENDING;
}

/*
 * True if the peer's twin is to replace this node's. Their holders differ, and a copy may be too
 * old to win, so those of the loser are told. Whoever carries the true one then has the last word.
 */
static bool settle_twins(struct worker_ctx *ctx, const struct sync_message *message,
                         struct flow *holder, int lead)
{
    if (lead < 0 && !flow_is_synced(ctx, holder))
        return false;

    struct sync_message winner = lead > 0 ? *message : sync_describe(ctx, holder, SYNC_FLOW);
    uint64_t sender = node_bit(message->from), own = sync_audience(ctx, holder, SYNC_FLOW);

    winner.kind = SYNC_FLOW;
    winner.resent = false;
    winner.unused |= lead > 0;
    winner.to = lead > 0 ? own & ~sender
                         : (own | sender | replicas_of(ctx, message)) & ~node_bit(NODE_SELF);
    if (winner.to && (lead < 0 || flow_is_synced(ctx, holder)))
        sync_enqueue(ctx, &winner);
    return lead > 0;
}

/* What a crash has left says nothing new of a flow that packets have used here. */
static bool is_outdated(const struct sync_message *message, const struct sync_state *sync)
{
    return message->flow.flags & WIRE_STALE && message->unused && sync->carried;
}

/* False while doubted copies are still making room. */
static bool has_made_room(struct worker_ctx *ctx)
{
    struct sync_batch *doubted = &ctx->session_sync->doubted;

    return !doubted->owners || ctx->counters.flows_active < ctx->counters.flows_capacity ||
           replicas_forget(ctx, doubted);
}

static bool take_flow(struct worker_ctx *ctx, const struct sync_message *message)
{
    const struct wire_flow *in = &message->flow;
    bool kept =
        message->kind == SYNC_ANSWER || message->resent || is_replica(ctx, message, NODE_SELF);

    if (kept && !has_made_room(ctx))
        return false;

    struct match holder = flow_table_find(&ctx->flows, &in->tuples[ORIGINAL]);

    if (kept && holder.flow && flow_is_running(holder.flow) && sync_doubts(ctx, holder.flow)) {
        flow_end(ctx, holder.flow);
        holder.flow = NULL;
    }
    if (holder.flow && replica_is_same(ctx, holder.flow, in)) {
        struct sync_state *sync = sync_state_of(ctx, holder.flow);

        /* Two nodes that each had its SYN both take it for their own. */
        if (is_from_carrier(ctx, message) || message->owner != sync->owner)
            sync->carrier = message->from;
        if (!is_outdated(message, sync) && replica_merge(ctx, holder.flow, message))
            peer_lookup_satisfy(ctx, &in->tuples[ORIGINAL]);
        else if (message->kind == SYNC_ANSWER)
            peer_lookup_hear_nothing(ctx, &in->tuples[ORIGINAL], message);
        return true;
    }
    if (must_wait_for(holder.flow) || !message_can_ask_all(ctx))
        return false;
    if (wire_has_expired(ctx, in))
        return true;

    int lead = holder.flow ? compare_twins(in, holder.flow) : 0;

    if (lead ? !settle_twins(ctx, message, holder.flow, lead)
             : !kept || (holder.flow && !succeeds(ctx, message, holder.flow)))
        return true;
    if (holder.flow)
        flow_end(ctx, holder.flow);
    make_copy(ctx, message);
    return true;
}

static bool is_in_later_use(const struct worker_ctx *ctx, const struct flow *flow,
                            const struct wire_flow *in)
{
    return (uint64_t)flow_idle_ms(ctx, flow) + TIME_SLACK_MS < in->idle_ms;
}

static bool take_end(struct worker_ctx *ctx, const struct sync_message *message)
{
    struct flow *flow = flow_table_find(&ctx->flows, &message->flow.tuples[ORIGINAL]).flow;

    if (must_wait_for(flow))
        return false;
    /* One that has timed out at the sender may have gone on here, and has its own timer. */
    if (flow && replica_is_same(ctx, flow, &message->flow) &&
        !(wire_has_expired(ctx, &message->flow) && is_in_later_use(ctx, flow, &message->flow)))
        flow_end(ctx, flow);
    return true;
}

/*
 * Of two open flows the older wins. But a node that had all its flows gives a tuple out only when
 * the last flow on it has ended, and then the older is a copy that never heard so. And a server
 * that has accepted the younger connection no longer has the older.
 */
static bool older_wins(const struct sync_message *older, const struct sync_message *younger)
{
    if (wire_has_shaken_hands(&younger->flow))
        return false;
    /* Nor does a restored one come back once the server has answered another in its place. */
    if (older->flow.flags & WIRE_STALE && younger->flow.flags & WIRE_ANSWERED &&
        older->flow.idle_ms > younger->flow.age_ms)
        return false;
    /* Or one that nothing has confirmed since a stop or a pause. */
    if (older->suspect && !younger->suspect && younger->flow.flags & WIRE_ANSWERED)
        return false;
    /* One that only a file has kept does not end one that is in use. */
    if (older->unused && older->flow.flags & WIRE_STALE && !younger->unused)
        return false;

    bool may_be_unheard =
        older->owner != younger->owner && older->flow.age_ms - younger->flow.age_ms < UNHEARD_MS;

    return may_be_unheard || younger->unsynced ||
           (uint64_t)older->flow.idle_ms + TIME_SLACK_MS < younger->flow.age_ms;
}

static bool wins(const struct sync_message *challenger, const struct sync_message *holder)
{
    bool closed = is_closed(wire_state(&challenger->flow));
    bool is_older = challenger->flow.age_ms > holder->flow.age_ms;

    if (is_closed(wire_state(&holder->flow)))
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

static bool settle_conflict(struct worker_ctx *ctx, struct sync_message *message)
{
    const struct tuple *reply = &message->flow.tuples[REPLY];
    struct flow *holder = flow_table_find(&ctx->flows, reply).flow;
    unsigned elsewhere = holder ? WORKER_NONE : stub_worker(ctx, reply);

    if (must_wait_for(holder))
        return false;
    if (elsewhere != WORKER_NONE) {
        message->to = node_bit(NODE_SELF);
        message->worker = elsewhere;
        return sync_enqueue(ctx, message);
    }
    if (holder && sync_doubts(ctx, holder)) {
        flow_end(ctx, holder);
    } else if (holder && !replica_is_same(ctx, holder, &message->flow)) {
        struct sync_message held = sync_describe(ctx, holder, SYNC_FLOW);

        held.unsynced |= !flow_is_synced(ctx, holder) && !MEMBERSHIP(ctx, complete);
        if (!wins(message, &held))
            return true;
        give_way(ctx, holder);
    }
    message->kind = SYNC_ANSWER;
    pass_to_owner_of(ctx, message, &message->flow.tuples[ORIGINAL]);
    return true;
}

/* False if it has to be tried again. */
static bool act_on(struct worker_ctx *ctx, struct sync_message *message)
{
    switch ((enum sync_kind)message->kind) {
    case SYNC_FLOW:
    case SYNC_ANSWER:
        return take_flow(ctx, message);
    case SYNC_END:
        return take_end(ctx, message);
    case SYNC_CONFLICT:
        return settle_conflict(ctx, message);
    case SYNC_BATCH:
        return replicas_batch(ctx, message);
    case SYNC_FORGET:
        return replicas_forget(ctx, &message->batch);
    case SYNC_DOUBT:
        ctx->session_sync->doubted = message->batch;
        break;
    case SYNC_CLIENT:
        persistence_import(ctx, &message->client, false);
        break;
    case SYNC_LOOKUP:
        replicas_answer(ctx, message);
        break;
    case SYNC_NO:
    case SYNC_NOT_YET:
        peer_lookup_hear_nothing(ctx, &message->tuple, message);
        break;
    }
    return true;
}

bool sync_has_message(struct worker_ctx *ctx)
{
    struct session_sync *sync = ctx->session_sync;

    return !placement_lags(ctx) &&
           (sync->has_next ||
            rte_ring_sc_dequeue_elem(sync->in, &sync->next, sizeof(sync->next)) == 0);
}

bool sync_act_on_message(struct worker_ctx *ctx)
{
    struct session_sync *sync = ctx->session_sync;

    sync->has_next = !act_on(ctx, &sync->next);
    /* A batch is a turn's work by itself. */
    return !sync->has_next && sync->next.kind != SYNC_BATCH;
}
