/* Flows for a node that asks: one by its tuple, or all that it should have, a page at a time. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "sync.h"

enum { PAGE_NOTES = 512, PAGE_LOOKS = 4096, CLIENTS_A_PAGE = 256 };

/* One that is still in its handshake will do, unless weir itself is shaking hands. */
static bool can_be_lent(const struct flow *flow)
{
    return flow_is_running(flow) && flow->state != STATE_TCP_CONNECTING;
}

static void lend(struct worker_ctx *ctx, struct flow *flow, unsigned node)
{
    struct share *share = share_of(ctx, flow);

    if (!share->shared) {
        sync_begin(ctx, flow);
        sync_tell(ctx, flow, NOTE_FLOW);
    }
    if (!(sync_keepers(ctx, share->owner) & node_bit(node)))
        share->guest = node;

    struct note answer = sync_describe(ctx, flow, NOTE_ANSWER);

    answer.to = node_bit(node);
    sync_post(ctx, &answer);
}

void replicas_answer(struct worker_ctx *ctx, struct note *question)
{
    struct flow *flow = flow_table_find(&ctx->flows, &question->tuple).flow;
    unsigned elsewhere = flow ? WORKER_NONE : stub_worker(ctx, &question->tuple);

    if (flow && (flow->flags & FLOW_DETACHED || flow->from_host))
        flow = NULL;
    if (flow && can_be_lent(flow)) {
        lend(ctx, flow, question->from);
        return;
    }
    if (elsewhere != WORKER_NONE) {
        question->to = node_bit(NODE_SELF);
        question->worker = elsewhere;
    } else {
        question->to = node_bit(question->from);
        question->kind = flow ? NOTE_NOT_YET : NOTE_NO;
    }
    sync_post(ctx, question);
}

static bool belongs_on(const struct worker_ctx *ctx, const struct flow *flow,
                       const struct page *page)
{
    const struct share *share = share_of(ctx, flow);

    return flow_is_frozen(flow) &&
           (page->owners | (share->carried ? page->carried : 0)) & node_bit(share->owner);
}

/* Of a restored flow that nobody has mentioned. Other protocols time out soon enough. */
static bool ended_while_stopped(const struct worker_ctx *ctx, const struct flow *flow,
                                const struct page *page)
{
    uint32_t now = ctx->now_ms;

    return page->prunes && flow->imported && flow->protocol == IPPROTO_TCP &&
           !flow_is_shared(ctx, flow) && now - flow->created_ms > now - page->returned_before_ms;
}

static void give_flows(struct worker_ctx *ctx, struct page *page, uint64_t to)
{
    uint32_t end = RTE_MIN(ctx->flows.extent, page->flow_at + PAGE_LOOKS);

    for (unsigned count = 0; page->flow_at < end && count < PAGE_NOTES; page->flow_at++) {
        struct flow *flow = &ctx->flows.records[page->flow_at];

        if (!belongs_on(ctx, flow, page))
            continue;
        if (ended_while_stopped(ctx, flow, page)) {
            flow_end(ctx, flow);
            continue;
        }
        /* It came from the state file, and no packet has used it since. */
        if (!flow_is_shared(ctx, flow))
            sync_begin(ctx, flow);

        struct note note = sync_describe(ctx, flow, NOTE_FLOW);

        note.to = to;
        count += sync_post(ctx, &note);
    }
    page->done = page->flow_at >= ctx->flows.extent;
}

static void give_clients(struct worker_ctx *ctx, struct page *page, uint64_t to)
{
    struct portable_client clients[CLIENTS_A_PAGE];
    unsigned count = persistence_export(ctx, &page->client_at, clients, CLIENTS_A_PAGE);

    for (unsigned i = 0; i < count; i++)
        sync_post(ctx, &(struct note){.kind = NOTE_CLIENT, .to = to, .client = clients[i]});
    page->with_clients = count > 0;
}

bool replicas_page(struct worker_ctx *ctx, struct note *request)
{
    if (sync_room(ctx) <= PAGE_NOTES)
        return false;
    if (request->page.with_clients)
        give_clients(ctx, &request->page, node_bit(request->from));
    else
        give_flows(ctx, &request->page, node_bit(request->from));
    return sync_post(ctx, request);
}
