/* Flows for a node that asks: one by its tuple, or all that it should have, in batches. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "sync.h"

enum { BATCH_MESSAGES = 512, PAGE_LOOKS = 4096, CLIENTS_A_PAGE = 256 };

/* One that is still in its handshake will do, unless weir itself is shaking hands. */
static bool can_be_lent(const struct flow *flow)
{
    return flow_is_running(flow) && flow->state != STATE_TCP_CONNECTING;
}

static void lend(struct worker_ctx *ctx, struct flow *flow, unsigned node)
{
    struct sync_state *sync = sync_state_of(ctx, flow);

    if (!sync->synced) {
        sync_begin(ctx, flow);
        sync_tell(ctx, flow, SYNC_FLOW);
    }
    if (!(sync_replicas(ctx, sync->owner, flow_home(ctx, flow)) & node_bit(node)))
        sync->carrier = node;
    sync_tell_overdue(ctx, flow);

    struct sync_message answer = sync_describe(ctx, flow, SYNC_ANSWER);

    answer.to = node_bit(node);
    sync_enqueue(ctx, &answer);
}

void replicas_answer(struct worker_ctx *ctx, struct sync_message *lookup)
{
    struct match match = flow_table_find(&ctx->flows, &lookup->tuple);
    struct flow *flow = match.flow;
    unsigned elsewhere = flow ? WORKER_NONE : stub_worker(ctx, &lookup->tuple);

    if (flow && (flow->flags & FLOW_DETACHED || flow->from_host))
        flow = NULL;
    if (flow && can_be_lent(flow) && (lookup->urgent || !sync_doubts(ctx, flow))) {
        lend(ctx, flow, lookup->from);
        return;
    }
    if (elsewhere != WORKER_NONE) {
        lookup->to = node_bit(NODE_SELF);
        lookup->worker = elsewhere;
    } else {
        lookup->to = node_bit(lookup->from);
        lookup->kind = flow ? SYNC_NOT_YET : SYNC_NO;
    }
    sync_enqueue(ctx, lookup);
    /* Its client has moved to that node, where the same cookie opens a twin. */
    if (flow && match.side == ORIGINAL && flow_is_running(flow) &&
        flow->state == STATE_TCP_CONNECTING)
        flow_end(ctx, flow);
}

static bool belongs_on(const struct worker_ctx *ctx, const struct flow *flow,
                       const struct sync_batch *batch)
{
    const struct sync_state *sync = sync_state_of(ctx, flow);

    if (!flow_is_syncable(flow) || sync_doubts(ctx, flow))
        return false;

    uint64_t owner = node_bit(sync->owner), home = node_bit(flow_home(ctx, flow));

    if (batch->owners & owner || (batch->gone & owner && batch->held & home))
        return true;
    return batch->carried & owner ? sync->carried : batch->homes & home;
}

/* Of a restored flow that nobody has mentioned. Other protocols time out soon enough. */
static bool ended_while_stopped(const struct worker_ctx *ctx, const struct flow *flow,
                                const struct sync_batch *batch)
{
    uint32_t now = ctx->now_ms;

    return batch->prunes && flow->imported && flow->protocol == IPPROTO_TCP &&
           !flow_is_synced(ctx, flow) && now - flow->created_ms > now - batch->returned_before_ms;
}

static void give_flows(struct worker_ctx *ctx, struct sync_batch *batch, uint64_t to)
{
    uint32_t end = RTE_MIN(ctx->flows.extent, batch->flow_at + PAGE_LOOKS);

    for (unsigned count = 0; batch->flow_at < end && count < BATCH_MESSAGES; batch->flow_at++) {
        struct flow *flow = &ctx->flows.records[batch->flow_at];

        if (!belongs_on(ctx, flow, batch))
            continue;
        if (ended_while_stopped(ctx, flow, batch)) {
            flow_end(ctx, flow);
            continue;
        }
        /* It came from the state file, and no packet has used it since. */
        if (!flow_is_synced(ctx, flow))
            sync_begin(ctx, flow);
        count += sync_tell_overdue(ctx, flow);

        struct sync_message message = sync_describe(ctx, flow, SYNC_FLOW);

        message.to = to;
        message.resent = true;
        count += sync_enqueue(ctx, &message);
    }
    batch->done = batch->flow_at >= ctx->flows.extent;
}

static void give_clients(struct worker_ctx *ctx, struct sync_batch *batch, uint64_t to)
{
    struct wire_client clients[CLIENTS_A_PAGE];
    unsigned count = persistence_export(ctx, &batch->client_at, clients, CLIENTS_A_PAGE);

    for (unsigned i = 0; i < count; i++)
        sync_enqueue(ctx,
                     &(struct sync_message){.kind = SYNC_CLIENT, .to = to, .client = clients[i]});
    batch->with_clients = count > 0;
}

bool replicas_batch(struct worker_ctx *ctx, struct sync_message *request)
{
    if (sync_room(ctx) <= BATCH_MESSAGES)
        return false;
    if (request->batch.with_clients)
        give_clients(ctx, &request->batch, node_bit(request->from));
    else
        give_flows(ctx, &request->batch, node_bit(request->from));
    return sync_enqueue(ctx, request);
}

bool replicas_forget(struct worker_ctx *ctx, struct sync_batch *batch)
{
    uint32_t end = RTE_MIN(ctx->flows.extent, batch->flow_at + BATCH_MESSAGES);

    for (; batch->flow_at < end; batch->flow_at++) {
        struct flow *flow = &ctx->flows.records[batch->flow_at];
        const struct sync_state *sync = sync_state_of(ctx, flow);

        if (flow_is_running(flow) && sync->phase == PHASE_UNHEARD &&
            batch->owners & node_bit(sync->owner))
            flow_end(ctx, flow);
    }
    return batch->flow_at >= ctx->flows.extent;
}
