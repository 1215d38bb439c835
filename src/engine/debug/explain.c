/*
 * A rehearsal goes from worker to worker as the packet and its requests would. Each step is short,
 * and runs on the thread of the worker whose tables it reads.
 */
#include "explain.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/engine/explain.h"
#include "weir/net/build.h"

#include "dry_run.h"
#include "dump.h"
#include "engine/conntrack/flow_life.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/handoff/stub.h"
#include "engine/neighbor/nexthop.h"
#include "engine/pipeline/slowpath.h"
#include "engine/setup/flow_setup.h"

enum { WINDOW = 65535 };

enum act { ACT_BUILD, ACT_ARRIVE, ACT_SERVE, ACT_RESUME, ACT_OVER };

struct rehearsal {
    struct engine *understudy;
    enum act act;
    unsigned worker;
    struct tuple tuple;
    unsigned port;
    struct rte_mbuf *frame; /* the packet, until it meets its fate */
    bool fresh;             /* it has not been dispatched yet */
    bool redirected;        /* a stub has sent it on since it was last translated */
    struct segment answer;  /* what a client would say to the last segment that weir made */
    struct message request;
    struct forecast forecast;
};

static void go(struct rehearsal *rehearsal, enum act act, unsigned worker)
{
    rehearsal->act = act;
    rehearsal->worker = worker;
}

static void set_out(struct rehearsal *rehearsal, const struct tuple *tuple)
{
    rehearsal->redirected = false;
    go(rehearsal, ACT_ARRIVE, ownership_of(rehearsal->understudy->ownership, tuple));
}

bool rehearsal_post(struct rehearsal *rehearsal, unsigned worker, const struct message *message)
{
    if (message->kind <= MESSAGE_CLAIM) {
        rehearsal->request = *message;
        go(rehearsal, ACT_SERVE, worker);
    } else if (message->kind == MESSAGE_PACKET) {
        go(rehearsal, ACT_ARRIVE, worker);
    }
    return true;
}

static void find_neighbor(struct forecast *forecast, const struct engine *understudy)
{
    const struct store *store = &understudy->hops.store;

    for (uint32_t slot = 0; slot < store->extent; slot++) {
        const struct hop *hop = store_used_at(store, slot);

        if (!hop || hop_port(hop) != forecast->port || addr_is_unset(&hop->key.addr) ||
            memcmp(&hop->dst, forecast->frame, sizeof(hop->dst)) != 0)
            continue;

        const struct hop *known = hop->state == HOP_STATIC
                                      ? hop
                                      : hop_find(understudy->actual, hop_port(hop), &hop->key.addr);

        forecast->has_neighbor = true;
        forecast->neighbor_known = known && known->state <= HOP_STATIC;
        forecast->neighbor = forecast->neighbor_known
                                 ? hop_view_of(understudy->actual, known)
                                 : (struct neighbor_view){.addr = hop->key.addr};
    }
}

static void note_departure(struct forecast *forecast, const struct engine *understudy,
                           const struct observation *seen)
{
    unsigned to_host = understudy->output_counts[HOST_DEVICE];

    forecast->port = seen->port;
    forecast->to_host = to_host && understudy->outputs[HOST_DEVICE][to_host - 1] == seen->frame;
    forecast->size = RTE_MIN(seen->frame->data_len, sizeof(forecast->frame));
    memcpy(forecast->frame, rte_pktmbuf_mtod(seen->frame, const void *), forecast->size);
    if (seen->id != ID_NONE)
        forecast->id = seen->id;
    find_neighbor(forecast, understudy);
}

static void prepare_answer(struct rehearsal *rehearsal, const struct rte_mbuf *frame)
{
    struct packet packet;

    if (!packet_parse(&packet, (struct rte_mbuf *)frame, UINT32_MAX) && packet.kind == KIND_TCP)
        rehearsal->answer = (struct segment){.seq = ntohl(packet_tcp(&packet)->ack),
                                             .ack = ntohl(packet_tcp(&packet)->seq) + 1,
                                             .flags = TCP_ACK};
}

static void observe_packet(void *context, const struct observation *seen)
{
    struct rehearsal *rehearsal = context;
    struct forecast *forecast = &rehearsal->forecast;

    if (seen->event == PACKET_GENERATED)
        prepare_answer(rehearsal, seen->frame);
    /* After a cookie, what goes on is the SYN that weir makes for the backend. */
    if (seen->event == PACKET_GENERATED && forecast->cookie && forecast->has_flow &&
        forecast->fate != PACKET_DROPPED)
        rehearsal->frame = (struct rte_mbuf *)seen->frame;
    if (seen->frame != rehearsal->frame || seen->event == PACKET_GENERATED ||
        seen->event == PACKET_HANDED_OFF)
        return;
    forecast->fate = seen->event;
    forecast->reason = seen->reason;
    forecast->note = seen->note;
    forecast->worker = seen->worker;
    if (seen->event == PACKET_FORWARDED)
        note_departure(forecast, rehearsal->understudy, seen);
    if (seen->event != PACKET_HELD)
        rehearsal->frame = NULL;
}

static void observe_flow(void *context, const struct flow_view *flow, bool opened)
{
    struct forecast *forecast = context;

    forecast->has_flow = opened;
    forecast->flow_exists = false;
    forecast->flow = *flow;
    if (opened && flow->id != ID_NONE)
        forecast->id = flow->id;
}

static void build_tcp(struct packet *packet, struct rte_mbuf *frame, struct tuple tuple,
                      struct segment segment)
{
    segment.window = WINDOW;
    packet_build_tcp(packet, frame, &tuple, &segment);
}

static void build_datagram(struct rte_mbuf *frame, const struct tuple *tuple)
{
    struct packet packet;

    /* Both headers take eight bytes. */
    packet_build(&packet, frame, tuple, sizeof(struct udp), DEFAULT_TTL);
    if (tuple->protocol == IPPROTO_UDP)
        *(struct udp *)packet.payload =
            (struct udp){tuple->src_port, tuple->dst_port, htons(sizeof(struct udp)), 0};
    else
        *packet_icmp(&packet) =
            (struct icmp_header){icmp_echo_type(packet.family, tuple->dst_port != 0),
                                 .id = tuple->src_port | tuple->dst_port};
}

static bool new_frame(struct rehearsal *rehearsal, struct parcel parcel)
{
    rehearsal->frame = ledger_allocate(rehearsal->understudy);
    if (rehearsal->frame) {
        *parcel_of(rehearsal->frame) = parcel;
    } else {
        rehearsal->forecast.fate = PACKET_DROPPED;
        rehearsal->forecast.reason = DROP_NO_BUFFER;
    }
    return rehearsal->frame;
}

static void build(struct rehearsal *rehearsal)
{
    const struct tuple *tuple = &rehearsal->tuple;
    struct packet packet;

    if (!new_frame(rehearsal, (struct parcel){.port = rehearsal->port}))
        return;
    if (tuple->protocol == IPPROTO_TCP)
        build_tcp(&packet, rehearsal->frame, *tuple, (struct segment){.flags = TCP_SYN});
    else
        build_datagram(rehearsal->frame, tuple);
    memset(rte_pktmbuf_mtod(rehearsal->frame, void *), 0, 2 * sizeof(struct mac));
    rehearsal->fresh = true;
    set_out(rehearsal, tuple);
}

/* On a connection that lives, the packet in question is the next that its side would send. */
static void fit_segment(struct packet *packet, const struct flow *flow, enum side side)
{
    bool begun = flow->marks[side] & MARK_SYN && flow->marks[side_other(side)] & MARK_SYN;

    if (side == ORIGINAL && flow_state_class(flow->state) == CLASS_CLOSED)
        return;
    build_tcp(
        packet, packet->mbuf, packet->tuple,
        (struct segment){.seq = side == ORIGINAL && !begun ? flow->isn : flow->next[side],
                         .ack = flow->next[side_other(side)] + flow->seq_shift[side_other(side)],
                         .flags = (begun ? 0 : TCP_SYN) | (begun || side == REPLY ? TCP_ACK : 0)});
}

/* Gives the understudy the packet's flow. False if another worker has it. */
static bool bring_flow(struct rehearsal *rehearsal, struct packet *packet)
{
    struct engine *understudy = rehearsal->understudy;
    const struct engine *actual = understudy->actual;
    struct match match = flow_table_find(&actual->flows, &packet->tuple);
    unsigned holder = stub_worker(actual, &packet->tuple);

    /* The packet has opened a flow, or its flow has made way and sent it back to the owner. */
    if (flow_table_find(&understudy->flows, &packet->tuple).flow ||
        (!match.flow && rehearsal->redirected))
        return true;
    if (!match.flow && holder != WORKER_NONE) {
        rehearsal->redirected = true;
        go(rehearsal, ACT_ARRIVE, holder);
        return false;
    }
    if (!match.flow || !understudy_copy_flow(understudy, match.flow))
        return true;

    struct flow_view view = flow_view_of(actual, match.flow);

    observe_flow(&rehearsal->forecast, &view, true);
    rehearsal->forecast.flow_exists = true;
    if (rehearsal->fresh && packet->kind == KIND_TCP)
        fit_segment(packet, match.flow, match.side);
    return true;
}

/* Plays the client too, if the SYN gets a cookie. */
static void call_on(struct rehearsal *rehearsal, const struct service *service, struct packet *syn)
{
    struct engine *understudy = rehearsal->understudy;
    const uint64_t *cookies = &understudy->services[service->id].events[SERVICE_EVENT_COOKIE_SENT];
    struct parcel parcel = *parcel_of(syn->mbuf);
    struct tuple tuple = syn->tuple;
    uint64_t cookies_before = *cookies;

    dispatch_frame(understudy, syn->mbuf, DISPATCH_ANY_SIZE);
    if (*cookies == cookies_before || !new_frame(rehearsal, parcel))
        return;
    rehearsal->forecast.cookie = true;
    rehearsal->forecast.has_flow = false;
    build_tcp(syn, rehearsal->frame, tuple, rehearsal->answer);
    dispatch_frame(understudy, rehearsal->frame, DISPATCH_ANY_SIZE);
}

static void arrive(struct rehearsal *rehearsal)
{
    struct engine *understudy = rehearsal->understudy;
    struct packet packet;
    bool sound = packet_parse(&packet, rehearsal->frame, UINT32_MAX) == DEFECT_NONE;

    if (sound && !bring_flow(rehearsal, &packet))
        return;

    const struct service *service = sound ? dispatch_service(understudy, &packet) : NULL;

    rehearsal->fresh = false;
    if (service) {
        understudy_learn_service(understudy, service);
        if (engine_target(understudy, rehearsal->forecast.id)->service != service)
            rehearsal->forecast.id = service->id;
    }
    if (service && packet_is_syn(&packet))
        call_on(rehearsal, service, &packet);
    else
        dispatch_frame(understudy, rehearsal->frame, DISPATCH_ANY_SIZE);
}

/* The packet goes on if it was set free, or has turned back in. Nothing else does. */
static void take_released(struct rehearsal *rehearsal)
{
    struct engine *understudy = rehearsal->understudy;
    struct packet packet;

    for (struct rte_mbuf *frame; (frame = hold_take(understudy, &understudy->holds.again));) {
        if (frame != rehearsal->frame || packet_parse(&packet, frame, UINT32_MAX))
            rte_pktmbuf_free(frame);
        else if (flow_table_find(&understudy->flows, &packet.tuple).flow)
            go(rehearsal, ACT_ARRIVE, understudy->worker);
        else
            set_out(rehearsal, &packet.tuple);
    }
}

/* A flow that was refused still tells which rule refused it. */
static void note_last_owner(struct rehearsal *rehearsal)
{
    const struct flow_table *flows = &rehearsal->understudy->flows;

    if (flows->extent && flows->records[flows->extent - 1].id != ID_NONE)
        rehearsal->forecast.id = flows->records[flows->extent - 1].id;
}

void rehearsal_step(struct engine *engine, struct rehearsal *rehearsal)
{
    struct engine *understudy = rehearsal->understudy;
    enum act act = rehearsal->act;

    if (act == ACT_SERVE) {
        understudy_serve(engine, understudy->worker, &rehearsal->request);
        go(rehearsal, ACT_RESUME, understudy->worker);
        return;
    }
    rehearsal->act = ACT_OVER;
    understudy_take_part(understudy, engine);
    if (act == ACT_BUILD)
        build(rehearsal);
    else if (act == ACT_ARRIVE)
        arrive(rehearsal);
    else
        opening_resume(understudy, &rehearsal->request);
    take_released(rehearsal);
    if (rehearsal->forecast.fate == PACKET_DROPPED)
        note_last_owner(rehearsal);
}

struct rehearsal *rehearsal_create(const struct crew *crew, const struct tuple *tuple,
                                   unsigned port, struct error *error)
{
    struct engine *understudy = understudy_create(crew_socket(crew, 0));

    if (!understudy) {
        fail(error, "no memory is left beside the flow tables: reserve a few more hugepages");
        return NULL;
    }

    struct rehearsal *rehearsal = xcalloc(1, sizeof(*rehearsal));

    *rehearsal = (struct rehearsal){.understudy = understudy, .tuple = *tuple, .port = port};
    understudy->rehearsal = rehearsal;
    engine_observe(understudy, observe_packet, rehearsal);
    engine_observe_flows(understudy, observe_flow, &rehearsal->forecast);
    return rehearsal;
}

void rehearsal_free(struct rehearsal *rehearsal)
{
    understudy_free(rehearsal->understudy);
    free(rehearsal);
}

bool rehearsal_next(const struct rehearsal *rehearsal, unsigned *worker)
{
    *worker = rehearsal->worker;
    return rehearsal->act != ACT_OVER;
}

const struct forecast *rehearsal_forecast(const struct rehearsal *rehearsal)
{
    return &rehearsal->forecast;
}
