/* A worker's turn, apart from its bursts. */
#include "engine/balance/balance.h"
#include "engine/core/packet_count.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/neighbor/nexthop.h"
#include "engine/output/reassembly.h"
#include "engine/pipeline/slowpath.h"
#include "engine/pipeline/timers.h"
#include "engine/setup/revalidate.h"
#include "engine/sync/sync.h"

static void adopt(struct engine *engine, const struct snapshot *snapshot)
{
    bool rerouted = !engine->snapshot || snapshot->routing_serial != engine->hops.routing_serial;

    engine->snapshot = snapshot;
    engine->serial = snapshot->serial;
    if (rerouted) {
        engine->hops.routing_serial = snapshot->routing_serial;
        statics_await_review(engine, snapshot);
        hops_reroute(engine);
        if (engine->worker == 0)
            discovery_restart(engine, UINT64_MAX);
    }
    if (rerouted || snapshot->flows_serial != engine->flows_serial) {
        engine->flows_serial = snapshot->flows_serial;
        flows_review(engine);
    }
}

void engine_begin(struct engine *engine, const struct snapshot *snapshot, uint64_t now_ms)
{
    if (now_ms != engine->now_ms) {
        engine->now_ms = now_ms;
        cookie_keys_advance(&engine->cookie_keys, now_ms);
    }
    /* A new snapshot may lie where a freed one did. */
    if (unlikely(snapshot != engine->snapshot || snapshot->serial != engine->serial))
        adopt(engine, snapshot);
    if (unlikely(engine->statics_wait))
        engine->statics_wait = !older_flows_have_gone(engine);
}

void engine_receive_from_host(struct engine *engine, struct rte_mbuf **frames, unsigned count)
{
    engine->counters.received += count;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        *packet_meta(frame) = (struct packet_meta){.port = frame->port, .flags = META_FROM_HOST};
        if (engine->observer)
            trace_emit(engine, (struct observation){.event = PACKET_RECEIVED,
                                                    .frame = frame,
                                                    .port = frame->port,
                                                    .note = "from the host"});
        if (frame->data_len < sizeof(struct ethernet))
            packet_drop(engine, frame, DROP_TRUNCATED);
        else
            dispatch_frame(engine, frame, DISPATCH_ANY_SIZE);
        dispatch_again(engine);
    }
}

bool engine_work(struct engine *engine)
{
    bool worked = engine->workers > 1 && messages_read(engine);

    if (engine->now_ms != engine->chores_ms) {
        engine->chores_ms = engine->now_ms;
        discovery_work(engine);
        persistence_expire(engine);
    }
    if (engine->session_sync) {
        sync_watch_peers(engine);
        worked |= replicas_work(engine);
        peer_lookups_expire(engine);
    }
    worked |= reassembly_expire(engine);
    worked |= flows_work(engine);
    dispatch_again(engine);
    return worked;
}

uint64_t engine_next_timer(const struct engine *engine)
{
    return RTE_MIN(flows_next_ms(engine), reassembly_next_ms(engine));
}

uint64_t engine_busy_devices(const struct engine *engine)
{
    uint64_t busy = (uint64_t)(engine->output_counts[HOST_DEVICE] > 0) << HOST_DEVICE;

    for (unsigned device = 0; device < engine->snapshot->device_count; device++)
        busy |= (uint64_t)(engine->output_counts[device] > 0) << device;
    return busy;
}

unsigned engine_output(struct engine *engine, unsigned device, struct rte_mbuf ***frames)
{
    *frames = engine->outputs[device];
    return engine->output_counts[device];
}

void engine_sent(struct engine *engine, unsigned device, unsigned count)
{
    bool host = device == HOST_DEVICE;

    *(host ? &engine->counters.consumed : &engine->counters.sent) += count;
    for (unsigned i = count; i < engine->output_counts[device]; i++)
        packet_drop(engine, engine->outputs[device][i], host ? DROP_HOST_FULL : DROP_TX_FULL);
    engine->output_counts[device] = 0;
}

void engine_count_lost(struct engine *engine, enum drop reason)
{
    engine->counters.received++;
    engine->counters.drops[reason]++;
}

void engine_announce(struct engine *engine, unsigned device)
{
    discovery_restart(engine, 1ULL << device);
}

void engine_link_came_up(struct engine *engine, unsigned device)
{
    engine->hops.link_up_ms[device] = engine->now_ms;
    engine->hops.review_ms = 0;
}

void engine_observe(struct engine *engine, engine_observer *observer, void *context)
{
    engine->observer = observer;
    engine->observer_context = context;
}
