/* The last step of every flow: getting its reply tuple, from whatever flow or worker has it. */
#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "engine/nat/nat_ref.h"
#include "engine/nat/quarantine.h"
#include "engine/tcp/tcp.h"
#include "steps.h"

enum { CLAIMS_MAX = 200, EVICTIONS_MAX = 4, TRIES_NO_OTHER = UINT8_MAX };

static struct message claim_of(const struct flow *flow, enum message_kind kind,
                               const struct tuple *reply)
{
    /* Without an id, a refusal suggests no other port. */
    return (struct message){.kind = kind,
                            .id = flow->pool == ID_NONE ? ID_NONE : flow->id,
                            .ref_kind = flow->ref_kind,
                            .ref = flow->ref,
                            .generation = flow->nat.generation,
                            .tuple = *reply,
                            .imported = flow->imported,
                            .last_resort = flow->last_resort,
                            .attempt = flow->tries};
}

/* The refused tuple is in the record, and `next` is one to try instead, or the same. */
static enum drop choose_again(struct worker_ctx *ctx, struct flow *flow, const struct tuple *next)
{
    if (ctx_target(ctx, flow->id)->translates_source && flow->pool == ID_NONE)
        return snat_displace(ctx, flow);
    if (flow->tries == TRIES_NO_OTHER)
        return DROP_TUPLE_IN_USE;
    return ++flow->tries < CLAIMS_MAX ? source_choose(ctx, flow, *next) : DROP_PORTS_EXHAUSTED;
}

/* `holder` is the worker that a stub names, if it is a stub that is in the way. */
static enum drop on_conflict(struct worker_ctx *ctx, struct flow *flow, unsigned holder,
                             const struct tuple *next)
{
    if (flow->imported)
        return DROP_TUPLE_IN_USE;
    if (holder == WORKER_NONE || flow->tries >= CLAIMS_MAX ||
        !(flow->ref_kind == REF_MAPPING || flow->last_resort))
        return choose_again(ctx, flow, next);

    struct tuple reply = ctx_tuple(ctx, flow, REPLY);
    struct message request = claim_of(flow, MESSAGE_EVICT, &reply);

    flow->tries++;
    return flow_setup_ask(ctx, flow, holder, &request);
}

static enum drop after_claim(struct worker_ctx *ctx, struct flow *flow,
                             const struct message *answer)
{
    flow->has_stub = answer->verdict == DROP_NONE;
    if (answer->verdict != DROP_TUPLE_IN_USE || flow->imported)
        return answer->verdict;
    if (flow->reply_indexed)
        flow_unindex(&ctx->flows, flow, REPLY);
    flow->reply_indexed = flow->tw_reuse = false;
    flow->seq_offset[ORIGINAL] = flow->ts_offset[ORIGINAL] = 0;
    return on_conflict(ctx, flow, answer->holder ? answer->holder - 1u : WORKER_NONE,
                       &answer->tuple);
}

enum drop reply_answered(struct worker_ctx *ctx, struct flow *flow, const struct message *answer)
{
    if (answer->kind == MESSAGE_CLAIM)
        return after_claim(ctx, flow, answer);
    /* The stub's removal is on its way, so the claim may yet have to be made more than once. */
    if (answer->verdict == DROP_NONE)
        return ctx->dry_run ? DROP_NONE : reply_take(ctx, flow, &answer->tuple);
    if (flow->pool != ID_NONE)
        flow->tries += CLAIMS_MAX / EVICTIONS_MAX;
    return choose_again(ctx, flow, &answer->tuple);
}

static bool same_client(const struct worker_ctx *ctx, const struct flow *flow,
                        const struct flow *holder)
{
    struct tuple first = ctx_tuple(ctx, flow, ORIGINAL), second = ctx_tuple(ctx, holder, ORIGINAL);

    return tuple_equal(&first, &second);
}

bool reply_may_replace(const struct worker_ctx *ctx, const struct flow *flow,
                       const struct flow *holder)
{
    return flow_is_over(holder) ||
           (holder->flags & FLOW_DETACHED && same_client(ctx, flow, holder));
}

static void replace(struct worker_ctx *ctx, struct flow *flow, struct match holder)
{
    /* A client that reuses its own port without an offset is no worse off than without weir. */
    if (holder.side == REPLY && !flow->imported && flow_seen_both_ways(holder.flow, SEEN_FIN) &&
        (holder.flow->flags & FLOW_SEQADJ || !same_client(ctx, flow, holder.flow)))
        tcp_tw_reuse(flow, holder.flow);
    quarantine_note_reuse(ctx, holder.flow);
    flow_evict(ctx, holder.flow);
}

static bool makes_way(const struct worker_ctx *ctx, const struct flow *flow,
                      const struct flow *holder, const struct tuple *reply)
{
    struct message claim = claim_of(flow, MESSAGE_CLAIM, reply);

    return reply_may_replace(ctx, flow, holder) || nat_ref_gives_way(ctx, holder, &claim);
}

enum drop reply_take(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply)
{
    struct match holder = flow_table_find(&ctx->flows, reply);
    unsigned elsewhere = holder.flow ? WORKER_NONE : stub_worker(ctx, reply);

    if (holder.flow ? !makes_way(ctx, flow, holder.flow, reply) : elsewhere != WORKER_NONE) {
        flow_set_tuple(&ctx->flows, flow, REPLY, reply);
        return on_conflict(ctx, flow, elsewhere, reply);
    }
    if (holder.flow && !ctx->dry_run)
        replace(ctx, flow, holder);
    return reply_take_free(ctx, flow, reply);
}

enum drop reply_take_only(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply)
{
    flow->tries = TRIES_NO_OTHER;
    return reply_take(ctx, flow, reply);
}

enum drop reply_take_free(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply)
{
    unsigned owner = ownership_of(ctx->ownership, reply);

    if (!(unlikely(ctx->dry_run) ? flow_set_tuple : flow_index)(&ctx->flows, flow, REPLY, reply))
        return DROP_FLOW_TABLE_FULL;
    flow->reply_indexed = !ctx->dry_run;
    if (owner == ctx->worker)
        return DROP_NONE;

    struct message claim = claim_of(flow, MESSAGE_CLAIM, reply);

    return flow_setup_ask(ctx, flow, owner, &claim);
}

enum drop reply_keep(struct worker_ctx *ctx, struct flow *flow)
{
    struct tuple reply = ctx_tuple(ctx, flow, REPLY);

    return flow->flags & FLOW_ONE_WAY ? DROP_NONE : reply_take(ctx, flow, &reply);
}
