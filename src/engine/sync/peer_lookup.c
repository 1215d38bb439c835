/* A packet with no flow here may have one on another node. It waits while the peers are asked. */
#include "engine/balance/service.h"
#include "engine/core/hold_queue.h"
#include "engine/nat/static_nat.h"
#include "engine/setup/flow_setup.h"
#include "engine/snat/snat.h"
#include "engine/synproxy/synproxy.h"
#include "sync.h"

enum {
    PATIENCE_MS = 300,
    /* For the whole node. A question that brings a flow is not counted. */
    FRUITLESS_A_SECOND = 1000,
    FRUITLESS_BURST = 4096,
    HELD_FOR_ONE_MAX = 64,
    HELD_FOR_ALL_MAX = HOLD_MAX / 2,
};

static struct inquiry *find(struct inquiries *inquiries, const struct tuple *tuple)
{
    uint64_t slot =
        inquiries->first == inquiries->next ? INDEX_ABSENT : index_find(&inquiries->index, tuple);

    return slot == INDEX_ABSENT ? NULL : &inquiries->entries[slot];
}

static bool may_ask(struct engine *engine, struct inquiries *inquiries)
{
    return inquiries->next - inquiries->first < INQUIRIES_MAX &&
           bucket_fill(&inquiries->bucket, engine->now_ms, FRUITLESS_A_SECOND / engine->workers,
                       FRUITLESS_BURST / engine->workers);
}

/* The inquiry for the tuple, which may be under way already. NULL if nobody can be asked now. */
static struct inquiry *ask(struct engine *engine, const struct tuple *tuple)
{
    struct sharing *sharing = engine->sharing;
    struct inquiries *inquiries = &sharing->inquiries;
    struct inquiry *inquiry = find(inquiries, tuple);
    uint64_t peers = MEMBERSHIP(engine, connected);
    uint32_t slot = inquiries->next % INQUIRIES_MAX;

    if (inquiry || !peers)
        return inquiry;
    if (!may_ask(engine, inquiries) ||
        !sharing_post(engine,
                      &(struct note){.kind = NOTE_QUESTION, .to = peers, .tuple = *tuple}) ||
        !index_add(&inquiries->index, tuple, slot)) {
        sharing->counters.questions_withheld++;
        return NULL;
    }
    bucket_spend(&inquiries->bucket, 1);
    sharing->counters.questions++;
    inquiries->next++;
    inquiries->entries[slot] = (struct inquiry){.tuple = *tuple,
                                                .awaited = peers,
                                                .asked_ms = engine->now_ms,
                                                .unsure = !MEMBERSHIP(engine, complete)};
    return &inquiries->entries[slot];
}

static void conclude(struct engine *engine, struct inquiry *inquiry)
{
    struct inquiries *inquiries = &engine->sharing->inquiries;
    uint16_t last = inquiry->held;

    for (uint16_t node = last, left = inquiry->packets; left && !inquiry->unsure; left--) {
        parcel_of(engine->holds.nodes[node].mbuf)->flags &= ~PARCEL_UNSURE;
        node = engine->holds.nodes[node].next;
    }
    hold_release(engine, &inquiry->held);
    index_remove(&inquiries->index, &inquiry->tuple);
    inquiries->packets -= inquiry->packets;
    inquiry->awaited = 0;
}

void inquiry_satisfy(struct engine *engine, const struct tuple *tuple)
{
    struct inquiries *inquiries = &engine->sharing->inquiries;
    struct inquiry *inquiry = find(inquiries, tuple);

    if (!inquiry)
        return;
    bucket_refund(&inquiries->bucket, 1);
    engine->sharing->counters.questions_answered++;
    inquiry->unsure = true;
    conclude(engine, inquiry);
}

void inquiry_hear_nothing(struct engine *engine, const struct tuple *tuple, const struct note *note)
{
    struct inquiry *inquiry = find(&engine->sharing->inquiries, tuple);

    if (!inquiry)
        return;
    inquiry->unsure |= note->kind != NOTE_NO;
    inquiry->awaited &= ~node_bit(note->from);
    if (!inquiry->awaited)
        conclude(engine, inquiry);
}

void inquiries_expire(struct engine *engine)
{
    struct inquiries *inquiries = &engine->sharing->inquiries;

    for (; inquiries->first != inquiries->next; inquiries->first++) {
        struct inquiry *inquiry = &inquiries->entries[inquiries->first % INQUIRIES_MAX];

        if (!inquiry->awaited)
            continue;
        if ((uint32_t)engine->now_ms - inquiry->asked_ms < PATIENCE_MS)
            return;
        inquiry->unsure = true;
        conclude(engine, inquiry);
    }
}

/* What may be a first packet is held up only for so long after flows may have moved. */
static bool may_have_moved(const struct engine *engine, uint32_t within_ms)
{
    return engine->now_ms < MEMBERSHIP(engine, changed_ms) + within_ms;
}

static bool is_worth_asking_for_service(const struct engine *engine, const struct packet *packet,
                                        const struct service *service)
{
    struct handshake handshake;

    if (packet->kind == KIND_ICMP_ERROR)
        return true;
    if (service_screen(service, &packet->tuple.src) != DROP_NONE)
        return false;
    if (packet->kind == KIND_UDP)
        return !service->options.one_packet &&
               may_have_moved(engine, service->timeouts.ms[TIMEOUT_UDP]);
    if (service->options.synproxy == SYNPROXY_OFF ||
        !synproxy_verify(engine, service, packet, &handshake))
        return true;
    /* A first request still bears its cookie when it is repeated, and must not run twice. */
    return packet_tcp_data_size(packet) && may_have_moved(engine, 2 * COOKIE_EPOCH_MS);
}

static bool is_worth_asking(const struct engine *engine, const struct packet *packet,
                            const struct service *service)
{
    const struct snapshot *snapshot = engine->snapshot;

    if (!packet->trackable || packet->tuple.protocol == IPPROTO_ICMP || packet_is_syn(packet) ||
        parcel_of(packet->mbuf)->flags & (PARCEL_ASKED | PARCEL_FROM_HOST | PARCEL_GENERATED))
        return false;
    if (service)
        return is_worth_asking_for_service(engine, packet, service);
    if (packet->kind == KIND_UDP && !may_have_moved(engine, snapshot->timeouts.ms[TIMEOUT_UDP]))
        return false;
    return snapshot_pool(snapshot, &packet->tuple.dst) ||
           (gateway_covers(engine, &packet->tuple) && !stateless_would_translate(engine, packet));
}

static bool hold(struct engine *engine, struct packet *packet, const struct tuple *tuple)
{
    struct inquiries *inquiries = &engine->sharing->inquiries;
    struct inquiry *inquiry = inquiries->packets < HELD_FOR_ALL_MAX ? ask(engine, tuple) : NULL;

    parcel_of(packet->mbuf)->flags |= PARCEL_ASKED | PARCEL_UNSURE;
    if (!inquiry)
        return false;
    if (hold_add(engine, &inquiry->held, HELD_FOR_ONE_MAX, packet->mbuf,
                 "for the other nodes to be asked")) {
        inquiry->packets++;
        inquiries->packets++;
    }
    return true;
}

bool inquiry_takes(struct engine *engine, struct packet *packet, const struct service *service)
{
    return is_worth_asking(engine, packet, service) && hold(engine, packet, &packet->tuple);
}

bool inquiry_takes_misfit(struct engine *engine, struct packet *packet, const struct flow *flow)
{
    struct tuple original = engine_tuple(engine, flow, ORIGINAL);

    return !(parcel_of(packet->mbuf)->flags & PARCEL_ASKED) && hold(engine, packet, &original);
}
