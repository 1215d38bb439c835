/* A worker's turn: takes up a new snapshot, reads messages, runs timers and hands over output. */
#include "weir/net/offload.h"

#include "engine/core/packet_count.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/pipeline/pipeline.h"
#include "engine/sync/sync.h"

enum { SYNCS_A_TURN = 64 };

static void adopt(struct engine *engine, const struct snapshot *snapshot)
{
    struct worker_ctx *ctx = &engine->ctx;
    bool rerouted = !ctx->snapshot || snapshot->routing_serial != engine->routing_serial;

    ctx->snapshot = snapshot;
    if (!reroute_begin(ctx, &engine->reroute) || rerouted ||
        snapshot->gateways_serial != engine->gateways_serial)
        reroute_all(ctx, &engine->reroute);
    else if (snapshot->flows_serial != engine->flows_serial)
        flows_review(ctx);
    if (rerouted) {
        statics_await_review(engine, snapshot);
        if (ctx->worker == 0)
            discovery_restart(ctx, UINT64_MAX);
    }
    nat_review_adopt(engine, rerouted);
    engine->serial = snapshot->serial;
    engine->routing_serial = snapshot->routing_serial;
    engine->flows_serial = snapshot->flows_serial;
    engine->gateways_serial = snapshot->gateways_serial;
}

/* Whether some worker may have a connection whose packets a newer static rule would take. */
static bool has_older_flows(const struct engine *engine)
{
    for (unsigned worker = 0; worker < engine->ctx.workers; worker++) {
        const struct review *review = &engine->all_engines[worker]->review;

        /* Twice, since a review that starts in between takes its finding back. */
        if (!review_is_done(review, engine->ctx.snapshot) ||
            __atomic_load_n(&review->has_older_flows, __ATOMIC_ACQUIRE) ||
            !review_is_done(review, engine->ctx.snapshot))
            return true;
    }
    return false;
}

void engine_begin(struct engine *engine, const struct snapshot *snapshot, uint64_t now_ms)
{
    if (now_ms != engine->ctx.now_ms) {
        engine->ctx.now_ms = now_ms;
        cookie_keys_advance(&engine->synproxy.keys, now_ms);
    }
    /* A new snapshot may lie where a freed one did. */
    if (unlikely(snapshot != engine->ctx.snapshot || snapshot->serial != engine->serial))
        adopt(engine, snapshot);
    if (engine->ctx.copies && unlikely(hold_back_notes_absence(&engine->ctx)))
        hops_reroute(&engine->ctx);
    if (unlikely(engine->statics_wait))
        engine->statics_wait = has_older_flows(engine);
}

void engine_set_backlog(struct engine *engine, uint64_t backlog_ms)
{
    /* Under lasting overload the estimate grows without end, but no queue is that long. */
    enum { BACKLOG_MAX_MS = 1000 };

    engine->tcp.backlog_ms = RTE_MIN(backlog_ms, (uint64_t)BACKLOG_MAX_MS);
}

void engine_receive_from_host(struct engine *engine, struct rte_mbuf **frames, unsigned count)
{
    struct worker_ctx *ctx = &engine->ctx;

    ctx->counters.received += count;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        *packet_meta(frame) = (struct packet_meta){.port = frame->port, .flags = META_FROM_HOST};
        if (ctx->observer)
            trace_emit(ctx, (struct observation){.event = PACKET_RECEIVED,
                                                 .frame = frame,
                                                 .port = frame->port,
                                                 .note = "from the host"});
        if (frame->data_len < sizeof(struct ethernet))
            packet_drop(ctx, frame, DROP_TRUNCATED);
        else
            dispatch_frame(ctx, frame, DISPATCH_ANY_SIZE);
        dispatch_again(ctx);
    }
}

static bool work_for_cluster(struct worker_ctx *ctx)
{
    unsigned messages = 0;

    sync_watch_peers(ctx);
    for (bool more = true; more && messages < SYNCS_A_TURN && sync_has_message(ctx); messages++) {
        more = sync_act_on_message(ctx);
        dispatch_again(ctx);
    }
    peer_lookups_expire(ctx);
    hold_back_work(ctx);
    return messages > 0;
}

bool engine_work(struct engine *engine)
{
    struct worker_ctx *ctx = &engine->ctx;
    bool worked = ctx->workers > 1 && peers_work(ctx);

    if (ctx->now_ms != engine->chores_ms) {
        engine->chores_ms = ctx->now_ms;
        if (role_is_elected(ctx) && vrrp_work(ctx) && ctx->session_sync)
            sync_take_over(ctx);
        discovery_work(ctx);
        persistence_expire(ctx);
    }
    if (ctx->session_sync)
        worked |= work_for_cluster(ctx);
    if (unlikely(ctx->now_ms >= engine->journal.due_ms))
        worked |= journal_work(ctx);
    if (unlikely(engine->nat.names_holders))
        worked |= nat_review_work(ctx);
    worked |= reassembly_expire(ctx);
    worked |= flows_work(ctx);
    dispatch_again(ctx);
    return worked || engine->handoff.staging;
}

bool engine_has_sent_to(const struct engine *engine, unsigned worker)
{
    const struct peer *peer = &engine->ctx.handoff->peers[worker];

    return !rte_ring_empty(peer->to) || !rte_ring_empty(peer->packets_to);
}

uint64_t engine_next_timer(const struct engine *engine)
{
    return RTE_MIN(flows_next_ms(&engine->ctx), reassembly_next_ms(&engine->ctx));
}

uint64_t engine_busy_devices(const struct engine *engine)
{
    uint64_t busy = (uint64_t)(engine->ctx.output_counts[HOST_DEVICE] > 0) << HOST_DEVICE;

    for (unsigned device = 0; device < engine->ctx.snapshot->device_count; device++)
        busy |= (uint64_t)(engine->ctx.output_counts[device] > 0) << device;
    return busy;
}

unsigned engine_output(struct engine *engine, unsigned device, struct rte_mbuf ***frames)
{
    *frames = engine->ctx.outputs[device];
    return engine->ctx.output_counts[device];
}

void engine_sent(struct engine *engine, unsigned device, unsigned count)
{
    bool host = device == HOST_DEVICE;

    for (unsigned i = count; i < engine->ctx.output_counts[device]; i++) {
        struct rte_mbuf *frame = engine->ctx.outputs[device][i];

        if (frame_is_gso(frame))
            gso_drop_unsent(&engine->ctx, device, frame);
        else
            packet_drop(&engine->ctx, frame, host ? DROP_HOST_FULL : DROP_TX_FULL);
    }
    *(host ? &engine->ctx.counters.consumed : &engine->ctx.counters.sent) +=
        count + engine->gso.joined[device];
    engine->gso.joined[device] = 0;
    engine->ctx.output_counts[device] = 0;
}

void engine_count_lost(struct engine *engine, enum drop reason)
{
    engine->ctx.counters.received++;
    engine->ctx.counters.drops[reason]++;
}

void engine_announce(struct engine *engine, unsigned device)
{
    discovery_restart(&engine->ctx, 1ULL << device);
}

void engine_link_came_up(struct engine *engine, unsigned device)
{
    engine->hops.link_up_ms[device] = engine->ctx.now_ms;
    engine->hops.review_ms = 0;
}

void engine_observe(struct engine *engine, engine_observer *observer, engine_selector *selector,
                    void *context)
{
    engine->ctx.observer = observer;
    engine->selector = selector;
    engine->ctx.observer_context = context;
}
