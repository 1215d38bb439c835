/*
 * An explanation goes from worker to worker as the packet and its requests would. Each step is
 * short, and runs on the thread of the worker whose tables it reads.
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

struct explainer {
    struct engine *dry_run;
    enum act act;
    unsigned worker;
    struct tuple tuple;
    unsigned port;
    struct rte_mbuf *frame; /* the packet, until it meets its fate */
    bool fresh;             /* it has not been dispatched yet */
    bool redirected;        /* a stub has sent it on since it was last translated */
    struct segment answer;  /* what a client would say to the last segment that weir made */
    struct message request;
    struct explanation explanation;
};

static void go(struct explainer *explainer, enum act act, unsigned worker)
{
    explainer->act = act;
    explainer->worker = worker;
}

static void set_out(struct explainer *explainer, const struct tuple *tuple)
{
    explainer->redirected = false;
    go(explainer, ACT_ARRIVE, ownership_of(explainer->dry_run->ownership, tuple));
}

bool explainer_post(struct explainer *explainer, unsigned worker, const struct message *message)
{
    if (message->kind <= MESSAGE_CLAIM) {
        explainer->request = *message;
        go(explainer, ACT_SERVE, worker);
    } else if (message->kind == MESSAGE_PACKET) {
        go(explainer, ACT_ARRIVE, worker);
    }
    return true;
}

static void find_neighbor(struct explanation *explanation, const struct engine *dry_run)
{
    const struct store *store = &dry_run->hops.store;

    for (uint32_t slot = 0; slot < store->extent; slot++) {
        const struct hop *hop = store_used_at(store, slot);

        if (!hop || hop_port(hop) != explanation->port || addr_is_unset(&hop->key.addr) ||
            memcmp(&hop->dst, explanation->frame, sizeof(hop->dst)) != 0)
            continue;

        const struct hop *known =
            hop->state == HOP_STATIC ? hop : hop_find(dry_run->live, hop_port(hop), &hop->key.addr);

        explanation->has_neighbor = true;
        explanation->neighbor_known = known && known->state <= HOP_STATIC;
        explanation->neighbor = explanation->neighbor_known
                                    ? hop_view_of(dry_run->live, known)
                                    : (struct neighbor_view){.addr = hop->key.addr};
    }
}

static void note_departure(struct explanation *explanation, const struct engine *dry_run,
                           const struct observation *seen)
{
    unsigned to_host = dry_run->output_counts[HOST_DEVICE];

    explanation->port = seen->port;
    explanation->to_host = to_host && dry_run->outputs[HOST_DEVICE][to_host - 1] == seen->frame;
    explanation->size = RTE_MIN(seen->frame->data_len, sizeof(explanation->frame));
    memcpy(explanation->frame, rte_pktmbuf_mtod(seen->frame, const void *), explanation->size);
    if (seen->id != ID_NONE)
        explanation->id = seen->id;
    find_neighbor(explanation, dry_run);
}

static void prepare_answer(struct explainer *explainer, const struct rte_mbuf *frame)
{
    struct packet packet;

    if (!packet_parse(&packet, (struct rte_mbuf *)frame, UINT32_MAX) && packet.kind == KIND_TCP)
        explainer->answer = (struct segment){.seq = ntohl(packet_tcp(&packet)->ack),
                                             .ack = ntohl(packet_tcp(&packet)->seq) + 1,
                                             .flags = TCP_ACK};
}

static void observe_packet(void *context, const struct observation *seen)
{
    struct explainer *explainer = context;
    struct explanation *explanation = &explainer->explanation;

    if (seen->event == PACKET_GENERATED)
        prepare_answer(explainer, seen->frame);
    /* After a cookie, what goes on is the SYN that weir makes for the backend. */
    if (seen->event == PACKET_GENERATED && explanation->cookie && explanation->has_flow &&
        explanation->fate != PACKET_DROPPED)
        explainer->frame = (struct rte_mbuf *)seen->frame;
    if (seen->frame != explainer->frame || seen->event == PACKET_GENERATED ||
        seen->event == PACKET_HANDED_OFF)
        return;
    explanation->fate = seen->event;
    explanation->reason = seen->reason;
    explanation->note = seen->note;
    explanation->worker = seen->worker;
    if (seen->event == PACKET_FORWARDED)
        note_departure(explanation, explainer->dry_run, seen);
    if (seen->event != PACKET_HELD)
        explainer->frame = NULL;
}

static void observe_flow(void *context, const struct flow_view *flow, bool opened)
{
    struct explanation *explanation = context;

    explanation->has_flow = opened;
    explanation->flow_exists = false;
    explanation->flow = *flow;
    if (opened && flow->id != ID_NONE)
        explanation->id = flow->id;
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

static bool new_frame(struct explainer *explainer, struct packet_meta meta)
{
    explainer->frame = packet_allocate(explainer->dry_run);
    if (explainer->frame) {
        *packet_meta(explainer->frame) = meta;
    } else {
        explainer->explanation.fate = PACKET_DROPPED;
        explainer->explanation.reason = DROP_NO_BUFFER;
    }
    return explainer->frame;
}

static void build(struct explainer *explainer)
{
    const struct tuple *tuple = &explainer->tuple;
    struct packet packet;

    if (!new_frame(explainer, (struct packet_meta){.port = explainer->port}))
        return;
    if (tuple->protocol == IPPROTO_TCP)
        build_tcp(&packet, explainer->frame, *tuple, (struct segment){.flags = TCP_SYN});
    else
        build_datagram(explainer->frame, tuple);
    memset(rte_pktmbuf_mtod(explainer->frame, void *), 0, 2 * sizeof(struct mac));
    explainer->fresh = true;
    set_out(explainer, tuple);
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

/* Gives the dry-run engine the packet's flow. False if another worker has it. */
static bool bring_flow(struct explainer *explainer, struct packet *packet)
{
    struct engine *dry_run = explainer->dry_run;
    const struct engine *live = dry_run->live;
    struct match match = flow_table_find(&live->flows, &packet->tuple);
    unsigned holder = stub_worker(live, &packet->tuple);

    /* The packet has opened a flow, or its flow has made way and sent it back to the owner. */
    if (flow_table_find(&dry_run->flows, &packet->tuple).flow ||
        (!match.flow && explainer->redirected))
        return true;
    if (!match.flow && holder != WORKER_NONE) {
        explainer->redirected = true;
        go(explainer, ACT_ARRIVE, holder);
        return false;
    }
    if (!match.flow || !dry_run_copy_flow(dry_run, match.flow))
        return true;

    struct flow_view view = flow_view_of(live, match.flow);

    observe_flow(&explainer->explanation, &view, true);
    explainer->explanation.flow_exists = true;
    if (explainer->fresh && packet->kind == KIND_TCP)
        fit_segment(packet, match.flow, match.side);
    return true;
}

/* Plays the client too, if the SYN gets a cookie. */
static void call_on(struct explainer *explainer, const struct service *service, struct packet *syn)
{
    struct engine *dry_run = explainer->dry_run;
    const uint64_t *cookies = &dry_run->services[service->id].events[SERVICE_EVENT_COOKIE_SENT];
    struct packet_meta meta = *packet_meta(syn->mbuf);
    struct tuple tuple = syn->tuple;
    uint64_t cookies_before = *cookies;

    dispatch_frame(dry_run, syn->mbuf, DISPATCH_ANY_SIZE);
    if (*cookies == cookies_before || !new_frame(explainer, meta))
        return;
    explainer->explanation.cookie = true;
    explainer->explanation.has_flow = false;
    build_tcp(syn, explainer->frame, tuple, explainer->answer);
    dispatch_frame(dry_run, explainer->frame, DISPATCH_ANY_SIZE);
}

static void arrive(struct explainer *explainer)
{
    struct engine *dry_run = explainer->dry_run;
    struct packet packet;
    bool sound = packet_parse(&packet, explainer->frame, UINT32_MAX) == DEFECT_NONE;

    if (sound && !bring_flow(explainer, &packet))
        return;

    const struct service *service = sound ? dispatch_service(dry_run, &packet) : NULL;

    explainer->fresh = false;
    if (service) {
        dry_run_learn_service(dry_run, service);
        if (engine_target(dry_run, explainer->explanation.id)->service != service)
            explainer->explanation.id = service->id;
    }
    if (service && packet_is_syn(&packet))
        call_on(explainer, service, &packet);
    else
        dispatch_frame(dry_run, explainer->frame, DISPATCH_ANY_SIZE);
}

/* The packet goes on if it was set free, or has turned back in. Nothing else does. */
static void take_released(struct explainer *explainer)
{
    struct engine *dry_run = explainer->dry_run;
    struct packet packet;

    for (struct rte_mbuf *frame; (frame = hold_take(dry_run, &dry_run->holds.again));) {
        if (frame != explainer->frame || packet_parse(&packet, frame, UINT32_MAX))
            rte_pktmbuf_free(frame);
        else if (flow_table_find(&dry_run->flows, &packet.tuple).flow)
            go(explainer, ACT_ARRIVE, dry_run->worker);
        else
            set_out(explainer, &packet.tuple);
    }
}

/* A flow that was refused still tells which rule refused it. */
static void note_last_owner(struct explainer *explainer)
{
    const struct flow_table *flows = &explainer->dry_run->flows;

    if (flows->extent && flows->records[flows->extent - 1].id != ID_NONE)
        explainer->explanation.id = flows->records[flows->extent - 1].id;
}

void explainer_step(struct engine *engine, struct explainer *explainer)
{
    struct engine *dry_run = explainer->dry_run;
    enum act act = explainer->act;

    if (act == ACT_SERVE) {
        dry_run_serve(engine, dry_run->worker, &explainer->request);
        go(explainer, ACT_RESUME, dry_run->worker);
        return;
    }
    explainer->act = ACT_OVER;
    dry_run_take_part(dry_run, engine);
    if (act == ACT_BUILD)
        build(explainer);
    else if (act == ACT_ARRIVE)
        arrive(explainer);
    else
        flow_setup_resume(dry_run, &explainer->request);
    take_released(explainer);
    if (explainer->explanation.fate == PACKET_DROPPED)
        note_last_owner(explainer);
}

struct explainer *explainer_create(const struct engines *engines, const struct tuple *tuple,
                                   unsigned port, struct error *error)
{
    struct engine *dry_run = dry_run_create(engines_socket(engines, 0));

    if (!dry_run) {
        fail(error, "no memory is left beside the flow tables: reserve a few more hugepages");
        return NULL;
    }

    struct explainer *explainer = xcalloc(1, sizeof(*explainer));

    *explainer = (struct explainer){.dry_run = dry_run, .tuple = *tuple, .port = port};
    dry_run->explainer = explainer;
    engine_observe(dry_run, observe_packet, explainer);
    engine_observe_flows(dry_run, observe_flow, &explainer->explanation);
    return explainer;
}

void explainer_free(struct explainer *explainer)
{
    dry_run_free(explainer->dry_run);
    free(explainer);
}

bool explainer_next(const struct explainer *explainer, unsigned *worker)
{
    *worker = explainer->worker;
    return explainer->act != ACT_OVER;
}

const struct explanation *explainer_result(const struct explainer *explainer)
{
    return &explainer->explanation;
}
