/* Acts on what other workers send: requests, answers, notices and packets. */
#include "engine/handoff/packet_ring.h"
#include "engine/handoff/stub.h"
#include "engine/nat/nat_ref.h"
#include "engine/nat/pairing.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/setup/flow_setup.h"
#include "engine/sync/sync.h"
#include "pipeline.h"

static void resume(struct worker_ctx *ctx, const struct message *answer)
{
    struct flow *flow = &ctx->flows.records[answer->flow];
    enum drop verdict = flow_setup_resume(ctx, flow, answer);

    /* Reviews pass over pending flows, so a change made while this one waited is seen here. */
    if (verdict == DROP_NONE && (flow->recheck || is_reviewing(ctx)) && !flow->imported &&
        !flow_is_synced(ctx, flow) && validity_ends(flow_validity(ctx, flow), flow))
        verdict = DROP_FLOW_ENDED;
    if (ctx->session_sync)
        sync_after_steps(ctx, flow, verdict);
    flow_setup_finish(ctx, flow, NULL, verdict);
}

static void answer(struct worker_ctx *ctx, unsigned from, struct message *request)
{
    flow_setup_serve(ctx, from, request);
    if (ctx->session_sync && request->kind == MESSAGE_CLAIM && request->verdict == DROP_NONE)
        peer_lookup_satisfy(ctx, &request->tuple);
    message_enqueue(ctx, from, request);
}

static void dispatch(struct worker_ctx *ctx, unsigned from, struct message *message)
{
    if (message->answered) {
        ctx->handoff->peers[from].unanswered--;
        resume(ctx, message);
    } else if (message->kind == MESSAGE_UNCLAIM) {
        stub_unclaim(ctx, from, message);
    } else if (message->kind == MESSAGE_UNPAIR) {
        pairing_serve_leave(ctx, from, message);
    } else if (message->kind == MESSAGE_REF) {
        nat_ref_serve(ctx, message);
    } else if (message->kind == MESSAGE_MOVE) {
        persistence_serve_move(ctx, message);
    } else if (message->kind == MESSAGE_NEIGHBOR) {
        discovery_learn(ctx, message);
    } else {
        answer(ctx, from, message);
    }
}

static unsigned read_messages(struct worker_ctx *ctx, unsigned from)
{
    struct message messages[MESSAGES_A_TURN];
    unsigned count = messages_receive(&ctx->handoff->peers[from], messages);

    flow_setup_prefetch(ctx, messages, count);
    for (unsigned i = 0; i < count; i++) {
        dispatch(ctx, from, &messages[i]);
        dispatch_again(ctx);
    }
    return count;
}

/* A packet may count on an earlier message, such as the removal of a stub, so those go first. */
static bool read_packets(struct worker_ctx *ctx, unsigned from)
{
    const struct peer *peer = &ctx->handoff->peers[from];
    struct handed_packet packets[BURST_MAX];
    unsigned count = packets_receive(peer, packets);

    if (!count)
        return false;
    for (int earlier = (int)rte_ring_count(peer->from); earlier > 0;)
        earlier -= (int)read_messages(ctx, from);
    ctx->handoff->taken_from |= 1ULL << from;
    if (unlikely(__atomic_load_n(&engine_of(ctx)->gso.handed_mbufs, __ATOMIC_RELAXED)))
        gso_receive_handed_off(ctx, packets, count);
    else
        receive_handed_off(ctx, packets, count);
    return true;
}

bool peers_work(struct worker_ctx *ctx)
{
    /* As many as a worker with two ports can be given in a turn. */
    enum { BURSTS_A_TURN = 2 };
    bool any = ctx->handoff->staging;

    packets_flush(ctx);
    for (unsigned from = 0; from < ctx->workers; from++) {
        if (from == ctx->worker)
            continue;
        if (!rte_ring_empty(ctx->handoff->peers[from].from))
            any |= read_messages(ctx, from) > 0;
        for (unsigned burst = 0; burst < BURSTS_A_TURN && read_packets(ctx, from); burst++)
            any = true;
    }
    return any;
}
