#include "flow_setup.h"

#include "engine/balance/service.h"
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/retired.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/forward/stateless.h"
#include "engine/handoff/stub.h"
#include "engine/nat/lease.h"
#include "engine/output/icmp_reset.h"
#include "engine/output/output.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/synproxy.h"
#include "engine/tcp/tcp.h"
#include "port_alloc.h"
#include "revalidate.h"
#include "steps.h"

enum { HELD_FOR_FLOW_MAX = 128, CLAIMS_MAX = 200, EVICTIONS_MAX = 4 };
/* A backend can be silent for seconds. Its flows must leave room for others' first requests. */
enum { CROWDED = HOLD_MAX * 3 / 8, HELD_IN_A_CROWD_MAX = 2, NEARLY_FULL = HOLD_MAX * 3 / 4 };

static enum flow_state first_state(const struct packet *packet)
{
    if (packet->kind == KIND_TCP)
        return packet_is_syn(packet) ? STATE_TCP_SYN_SENT : STATE_TCP_CONNECTING;
    return packet->kind == KIND_UDP ? STATE_UDP_UNANSWERED : STATE_ICMP_UNANSWERED;
}

struct flow *flow_setup_begin(struct engine *engine, struct packet *packet, uint32_t id)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    bool from_host = meta->flags & META_FROM_HOST;

    if (!output_check_ttl(engine, packet))
        return NULL;
    if (!from_host && !meta->loops && snapshot_owns(engine->snapshot, &packet->tuple.src)) {
        packet_drop(engine, packet->mbuf, DROP_BAD_ADDRESS);
        return NULL;
    }
    /* A request with identifier zero is here even if its tuple is another ping's reply. */
    if (packet->kind == KIND_ECHO_REQUEST &&
        flow_table_find(&engine->live->flows, &packet->tuple).flow) {
        packet_drop(engine, packet->mbuf, DROP_TUPLE_IN_USE);
        return NULL;
    }
    if (!from_host && engine->session_sync && !MEMBERSHIP(engine, admitting)) {
        packet_drop(engine, packet->mbuf, DROP_NOT_IN_SYNC);
        return NULL;
    }

    struct flow *flow = flow_create(engine, &packet->tuple, id, first_state(packet), from_host);

    if (!flow) {
        packet_drop(engine, packet->mbuf, DROP_FLOW_TABLE_FULL);
        return NULL;
    }
    flow->from_host = from_host;
    flow->sender_port = meta->port;
    if ((engine_target(engine, id)->rule || is_inside(engine, &packet->tuple.src)) &&
        output_counts_as_hop(packet))
        flow_guard_at(flow, ORIGINAL, meta->port);
    return flow;
}

static struct message claim_of(const struct flow *flow, enum message_kind kind,
                               const struct tuple *reply)
{
    /* Without an id, a refusal suggests no other port. */
    return (struct message){.kind = kind,
                            .id = flow->pool == ID_NONE ? ID_NONE : flow->id,
                            .lease_kind = flow->lease_kind,
                            .lease = flow->lease,
                            .generation = flow->nat.generation,
                            .tuple = *reply,
                            .imported = flow->imported,
                            .last_resort = flow->last_resort};
}

/* The refused tuple is in the record, and `next` is one to try instead, or the same. */
static enum drop choose_again(struct engine *engine, struct flow *flow, const struct tuple *next)
{
    if (engine_target(engine, flow->id)->translates_source && flow->pool == ID_NONE)
        return snat_displace(engine, flow);
    return ++flow->tries < CLAIMS_MAX ? source_choose(engine, flow, *next) : DROP_PORTS_EXHAUSTED;
}

/* `holder` is the worker that a stub names, if it is a stub that is in the way. */
static enum drop on_conflict(struct engine *engine, struct flow *flow, unsigned holder,
                             const struct tuple *next)
{
    if (flow->imported)
        return DROP_TUPLE_IN_USE;
    if (holder == WORKER_NONE || flow->tries >= CLAIMS_MAX ||
        !(flow->lease_kind == LEASE_MAPPING || flow->last_resort))
        return choose_again(engine, flow, next);

    struct tuple reply = engine_tuple(engine, flow, REPLY);
    struct message request = claim_of(flow, MESSAGE_EVICT, &reply);

    flow->tries++;
    return flow_setup_ask(engine, flow, holder, &request);
}

static enum drop after_claim(struct engine *engine, struct flow *flow, const struct message *answer)
{
    flow->has_stub = answer->verdict == DROP_NONE;
    if (answer->verdict != DROP_TUPLE_IN_USE || flow->imported)
        return answer->verdict;
    flow_unindex(&engine->flows, flow, REPLY);
    flow->reply_indexed = flow->rebase = false;
    flow->seq_shift[ORIGINAL] = flow->ts_shift[ORIGINAL] = 0;
    return on_conflict(engine, flow, answer->holder ? answer->holder - 1u : WORKER_NONE,
                       &answer->tuple);
}

/* The stub's removal is on its way, so the claim may yet have to be made more than once. */
static enum drop after_eviction(struct engine *engine, struct flow *flow,
                                const struct message *answer)
{
    if (answer->verdict == DROP_NONE)
        return engine->explainer ? DROP_NONE : flow_setup_take_reply(engine, flow, &answer->tuple);
    if (flow->pool != ID_NONE)
        flow->tries += CLAIMS_MAX / EVICTIONS_MAX;
    return choose_again(engine, flow, &answer->tuple);
}

static enum drop next_step(struct engine *engine, struct flow *flow, const struct message *answer)
{
    if (answer->kind == MESSAGE_CLAIM)
        return after_claim(engine, flow, answer);
    if (answer->kind == MESSAGE_EVICT)
        return after_eviction(engine, flow, answer);
    if (answer->kind != MESSAGE_RATE && answer->kind != MESSAGE_PERSIST)
        return snat_answered(engine, flow, answer);
    if (answer->verdict != DROP_NONE && !flow->imported)
        return answer->verdict;
    if (answer->lease_kind) {
        flow->lease_kind = answer->lease_kind;
        flow->lease = answer->lease;
    }
    return flow->imported ? flow_setup_keep_reply(engine, flow)
                          : service_answered(engine, flow, answer);
}

enum drop flow_setup_ask(struct engine *engine, struct flow *flow, unsigned worker,
                         struct message *request)
{
    request->flow = flow_number(&engine->flows, flow);
    if (!worker_is_self(engine, worker))
        return message_request(engine, worker, request) ? FLOW_SETUP_WAITS : DROP_HANDOFF_FULL;
    message_serve(engine, worker, request);
    return next_step(engine, flow, request);
}

static bool same_client(const struct engine *engine, const struct flow *flow,
                        const struct flow *holder)
{
    struct tuple first = engine_tuple(engine, flow, ORIGINAL),
                 second = engine_tuple(engine->live, holder, ORIGINAL);

    return tuple_equal(&first, &second);
}

bool flow_setup_may_replace(const struct engine *engine, const struct flow *flow,
                            const struct flow *holder)
{
    return flow_is_over(holder) ||
           (holder->flags & FLOW_DETACHED && same_client(engine, flow, holder));
}

static void replace(struct engine *engine, struct flow *flow, struct match holder)
{
    /* A client that reuses its own port unshifted is no worse off than without weir. */
    if (holder.side == REPLY && !flow->imported && flow_both_marked(holder.flow, MARK_FIN) &&
        (holder.flow->flags & FLOW_SHIFTED || !same_client(engine, flow, holder.flow)))
        tcp_inherit(flow, holder.flow);
    flow_evict(engine, holder.flow);
}

static bool makes_way(const struct engine *engine, const struct flow *flow,
                      const struct flow *holder, const struct tuple *reply)
{
    struct message claim = claim_of(flow, MESSAGE_CLAIM, reply);

    return flow_setup_may_replace(engine, flow, holder) ||
           lease_gives_way(engine->live, holder, &claim);
}

enum drop flow_setup_take_reply(struct engine *engine, struct flow *flow, const struct tuple *reply)
{
    struct match holder = flow_table_find(&engine->live->flows, reply);
    unsigned elsewhere = holder.flow ? WORKER_NONE : stub_worker(engine->live, reply);

    if (holder.flow ? !makes_way(engine, flow, holder.flow, reply) : elsewhere != WORKER_NONE) {
        flow_set_tuple(&engine->flows, flow, REPLY, reply);
        return on_conflict(engine, flow, elsewhere, reply);
    }
    if (holder.flow && !engine->explainer)
        replace(engine, flow, holder);
    return flow_setup_take_free_reply(engine, flow, reply);
}

enum drop flow_setup_take_free_reply(struct engine *engine, struct flow *flow,
                                     const struct tuple *reply)
{
    unsigned owner = ownership_of(engine->ownership, reply);

    if (!flow_index(&engine->flows, flow, REPLY, reply))
        return DROP_FLOW_TABLE_FULL;
    flow->reply_indexed = true;
    if (owner == engine->worker)
        return DROP_NONE;

    struct message claim = claim_of(flow, MESSAGE_CLAIM, reply);

    return flow_setup_ask(engine, flow, owner, &claim);
}

enum drop flow_setup_keep_reply(struct engine *engine, struct flow *flow)
{
    struct tuple reply = engine_tuple(engine, flow, REPLY);

    /* Replies that waited for a copy go on only now, and are looked up once it has their tuple. */
    if (engine->session_sync)
        peer_lookup_satisfy(engine, &reply);
    return flow->flags & FLOW_ONE_WAY ? DROP_NONE : flow_setup_take_reply(engine, flow, &reply);
}

static unsigned hold_limit(const struct engine *engine, const struct flow *flow)
{
    uint64_t held = engine->counters.held - engine->reassembly.fragments;

    if (flow->flags & FLOW_PENDING || held < CROWDED)
        return HELD_FOR_FLOW_MAX;
    return held < NEARLY_FULL ? HELD_IN_A_CROWD_MAX : 0;
}

void flow_setup_hold(struct engine *engine, struct flow *flow, struct packet *packet)
{
    hold_add(engine, &flow->held, hold_limit(engine, flow), packet->mbuf, "for its flow to open");
}

static void refuse(struct engine *engine, struct flow *flow, struct packet *packet,
                   enum drop reason)
{
    struct packet first;

    if (!packet && flow->held) {
        packet_parse(&first, hold_take(engine, &flow->held), UINT32_MAX);
        packet = &first;
    }
    service_count_refusal(engine, flow->id, reason);
    if (flow_is_shared(engine, flow))
        replica_refused(engine, flow, reason);
    /* A proxied client believes that it is connected. */
    if (flow->flags & FLOW_PROXIED && !flow->imported)
        tcp_reset(engine, flow, ORIGINAL);
    else if (packet && reason == DROP_NO_BACKEND)
        answer_refuse(engine, packet, flow->flags & FLOW_VIA_SENDER);
    if (packet)
        packet_drop(engine, packet->mbuf, reason);
    hold_drop(engine, &flow->held, reason);
    flow_end(engine, flow);
}

void flow_setup_finish(struct engine *engine, struct flow *flow, struct packet *packet,
                       enum drop verdict)
{
    if (verdict == FLOW_SETUP_WAITS) {
        if (packet)
            flow_setup_hold(engine, flow, packet);
        return;
    }
    if (verdict != DROP_NONE) {
        refuse(engine, flow, packet, verdict);
        return;
    }
    flow_start(engine, flow);
    if (unlikely(flow->imported || flow->recheck) && !engine->explainer)
        retired_review(engine, flow);
    if (flow->state == STATE_TCP_CONNECTING)
        synproxy_connect(engine, flow);
    hold_release(engine, &flow->held);
    if (packet)
        flow_forward(engine, flow, ORIGINAL, packet);
}

void flow_setup_resume(struct engine *engine, const struct message *answer)
{
    struct flow *flow = &engine->flows.records[answer->flow];
    enum drop verdict = next_step(engine, flow, answer);

    /* Reviews pass over pending flows, so a change made while this one waited is seen here. */
    if (verdict == DROP_NONE && (flow->recheck || engine->sweep_left) && !flow->imported &&
        !flow_is_shared(engine, flow) && validity_ends(flow_validity(engine, flow), flow))
        verdict = DROP_FLOW_ENDED;
    flow_setup_finish(engine, flow, NULL, verdict);
}
