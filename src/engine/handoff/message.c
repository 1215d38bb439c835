#include "message.h"

#include <rte_ring.h>

#include "engine/balance/balance.h"
#include "engine/core/packet_count.h"
#include "engine/debug/explain.h"
#include "engine/nat/mapping.h"
#include "engine/nat/pairing.h"
#include "engine/nat/quota.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/pipeline/slowpath.h"
#include "engine/setup/flow_setup.h"
#include "engine/setup/port_alloc.h"
#include "stub.h"

enum { READ_MAX = 2 * BURST_MAX };

/* Smaller with many workers, because the number of rings grows with their square. */
unsigned message_ring_size(unsigned workers)
{
    return workers <= 4 ? 8192 : workers <= 16 ? 2048 : 512;
}

static void post(struct engine *engine, unsigned worker, const struct message *message)
{
    rte_ring_sp_enqueue_elem(engine->peers[worker].to, (void *)message, sizeof(*message));
}

bool message_notify(struct engine *engine, unsigned worker, const struct message *notice)
{
    if (unlikely(engine->explainer))
        return explainer_post(engine->explainer, worker, notice);
    if (rte_ring_free_count(engine->peers[worker].to) <= engine->requests_max)
        return false;
    post(engine, worker, notice);
    return true;
}

bool message_request(struct engine *engine, unsigned worker, const struct message *request)
{
    struct peer *peer = &engine->peers[worker];

    if (peer->unanswered == engine->requests_max || !message_notify(engine, worker, request))
        return false;
    peer->unanswered++;
    return true;
}

bool message_send(struct engine *engine, unsigned worker, struct message *notice)
{
    if (!worker_is_self(engine, worker))
        return message_notify(engine, worker, notice);
    message_serve(engine, worker, notice);
    return true;
}

bool message_can_ask_all(const struct engine *engine)
{
    for (unsigned worker = 0; worker < engine->workers; worker++) {
        const struct peer *peer = &engine->peers[worker];

        if (peer->to && (peer->unanswered >= engine->requests_max / 4 ||
                         rte_ring_free_count(peer->to) <= 2 * engine->requests_max))
            return false;
    }
    return true;
}

void packet_hand_off(struct engine *engine, unsigned worker, struct rte_mbuf *mbuf)
{
    unsigned packets = mbuf->nb_segs;

    trace_observe(engine, PACKET_HANDED_OFF, mbuf, NULL);
    if (message_notify(engine, worker, &(struct message){.kind = MESSAGE_PACKET, .mbuf = mbuf}))
        engine->counters.handed_off += packets;
    else
        packet_drop(engine, mbuf, DROP_HANDOFF_FULL);
}

static enum drop serve_claim(struct engine *engine, unsigned from, struct message *request)
{
    enum drop verdict = stub_claim(engine, from, request);

    /* A flow that may ask the stub's holder to make way does that first. */
    if (verdict == DROP_TUPLE_IN_USE && !(request->holder && request->last_resort))
        source_suggest(engine, from, request);
    return verdict;
}

static enum drop act_on(struct engine *engine, unsigned from, struct message *message)
{
    switch ((enum message_kind)message->kind) {
    case MESSAGE_RATE:
        return client_rate_serve(engine, message);
    case MESSAGE_PERSIST:
        return persistence_serve(engine, message);
    case MESSAGE_PAIR:
        return pairing_serve(engine, from, message);
    case MESSAGE_QUOTA:
        return quota_serve(engine, message);
    case MESSAGE_MAP_OUT:
        return mapping_serve_out(engine, message);
    case MESSAGE_MAP_IN:
        return mapping_serve_in(engine, message);
    case MESSAGE_EVICT:
        return stub_evict(engine, message);
    case MESSAGE_CLAIM:
        return serve_claim(engine, from, message);
    case MESSAGE_UNCLAIM:
        stub_unclaim(engine, from, message);
        break;
    case MESSAGE_UNPAIR:
        pairing_serve_leave(engine, from, message);
        break;
    case MESSAGE_LEASE:
        if (message->lease_kind == LEASE_PERSISTENCE)
            persistence_release(engine, message);
        else if (message->lease_kind == LEASE_HOST)
            quota_serve_change(engine, message);
        else
            mapping_serve_change(engine, message);
        break;
    case MESSAGE_PACKET:
        dispatch_frame(engine, message->mbuf, DISPATCH_ANY_SIZE);
        break;
    case MESSAGE_NEIGHBOR:
        discovery_learn(engine, message);
        break;
    }
    return DROP_NONE;
}

void message_serve(struct engine *engine, unsigned from, struct message *message)
{
    message->verdict = (int8_t)act_on(engine, from, message);
    message->answered = true;
}

static void read_message(struct engine *engine, unsigned from, struct message *message)
{
    if (message->answered) {
        engine->peers[from].unanswered--;
        flow_setup_resume(engine, message);
    } else {
        message_serve(engine, from, message);
        if (message->kind <= MESSAGE_CLAIM)
            post(engine, from, message);
    }
    dispatch_again(engine);
}

static unsigned receive(struct engine *engine, unsigned from, struct message messages[READ_MAX])
{
    struct rte_ring *ring = engine->peers[from].from;

    return ring ? rte_ring_sc_dequeue_burst_elem(ring, messages, sizeof(*messages), READ_MAX, NULL)
                : 0;
}

/* A packet that was handed off is in another core's cache: first its mbuf, and then its data. */
static void prefetch_packets(const struct message *messages, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (messages[i].kind == MESSAGE_PACKET) {
            __builtin_prefetch(messages[i].mbuf, 1);
            __builtin_prefetch(packet_meta(messages[i].mbuf));
        }
    }
    for (unsigned i = 0; i < count; i++)
        if (messages[i].kind == MESSAGE_PACKET)
            __builtin_prefetch(rte_pktmbuf_mtod(messages[i].mbuf, void *), 1);
}

bool messages_read(struct engine *engine)
{
    struct message messages[READ_MAX];
    bool any = false;

    for (unsigned from = 0; from < engine->workers; from++) {
        unsigned count = receive(engine, from, messages);

        prefetch_packets(messages, count);
        for (unsigned i = 0; i < count; i++)
            read_message(engine, from, &messages[i]);
        any |= count > 0;
    }
    return any;
}

void messages_discard(struct engine *engine)
{
    struct message messages[READ_MAX];

    for (unsigned from = 0; from < engine->workers; from++) {
        for (unsigned count; (count = receive(engine, from, messages));) {
            for (unsigned i = 0; i < count; i++)
                if (messages[i].kind == MESSAGE_PACKET)
                    rte_pktmbuf_free(messages[i].mbuf);
        }
    }
}
