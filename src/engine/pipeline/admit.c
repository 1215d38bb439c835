/* A packet with no flow: asks classify() which rule takes it, and does what the verdict says. */
#include "engine/core/packet_count.h"
#include "engine/forward/direct_check.h"
#include "engine/forward/stateless.h"
#include "engine/handoff/packet_ring.h"
#include "engine/handoff/stub.h"
#include "engine/nat/quarantine.h"
#include "engine/output/icmp_reset.h"
#include "engine/output/owed_resets.h"
#include "engine/setup/flow_firewall.h"
#include "engine/setup/flow_setup.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/protect.h"
#include "pipeline.h"

struct admission {
    struct packet *packet;
    struct addr router; /* that an ICMP error is from */
    struct classify_key key;
    struct verdict verdict;
};

static inline void ask_rules(const struct worker_ctx *ctx, struct packet *packet,
                             struct admission *admission)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    struct classify_key key = {
        .tuple = &packet->tuple,
        .sender = &packet->tuple.src,
        .kind = packet->kind,
        .port = meta->port,
        .trackable = packet->trackable,
        .opens =
            packet_is_syn(packet) || packet->kind == KIND_UDP || packet->kind == KIND_ECHO_REQUEST,
        .fragment = packet->is_fragment,
        .from_host = meta->flags & META_FROM_HOST,
        .looped = meta->loops,
    };

    if (unlikely(key.looped))
        key.client = hairpin_client(hairpin_of(packet->mbuf));
    if (unlikely(packet->kind == KIND_ICMP_ERROR)) {
        admission->router = packet_src(packet);
        key.sender = &admission->router;
    }
    if (unlikely(packet->kind == KIND_OTHER) && packet_is_icmp(packet) && !packet->is_fragment)
        key.icmp_type = packet_icmp(packet)->type;
    classify(ctx->snapshot, &key, &admission->verdict);
    admission->packet = packet;
    admission->key = key;
}

/* Here a first packet becomes a flow, under any rule. `handshake` is what a cookie held, or NULL.
 */
static enum drop open_flow(struct worker_ctx *ctx, const struct admission *admission,
                           const struct handshake *handshake)
{
    const struct classify_key *key = &admission->key;
    const struct verdict *verdict = &admission->verdict;
    struct packet *packet = admission->packet;
    enum drop refusal = flow_setup_refusal(ctx, key, verdict);

    /* A proxied client believes that it is connected. */
    if (refusal == DROP_CONNECTION_LIMIT && handshake)
        answer_refuse(ctx, packet, verdict->to_sender);
    if (refusal == DROP_NOT_IN_SYNC && !handshake &&
        hold_back_takes(ctx, packet, homes_of(ctx, verdict_id(verdict))))
        return DROP_NONE;
    if (refusal != DROP_NONE || !output_check_ttl(ctx, packet))
        return refusal;

    struct flow *flow =
        flow_create(ctx, key->tuple, verdict_id(verdict), flow_first_state(key), key->from_host);

    if (!flow)
        return DROP_FLOW_TABLE_FULL;
    if (verdict->service)
        flow->sender = packet_ethernet(packet)->src;
    if (unlikely(hairpin_of(packet->mbuf)))
        hairpin_of(packet->mbuf)->opens = true;
    if (handshake)
        synproxy_adopt(ctx, flow, packet, handshake);
    else if (verdict->protect && !packet_is_syn(packet))
        tcp_pick_up(flow, packet_tcp(packet));
    if (flow_setup_finish(ctx, flow, packet, flow_setup_begin(ctx, flow, key, verdict)))
        flow_receive(ctx, flow, ORIGINAL, packet);
    return DROP_NONE;
}

/* While cookies are out, silence: the segment may be data that overtook its handshake. */
static enum drop open_by_cookie(struct worker_ctx *ctx, const struct admission *admission,
                                const struct service *service)
{
    const struct packet *packet = admission->packet;
    struct handshake handshake;
    bool expected = synproxy_expects_cookies(ctx, service);
    /* Another node may be under an attack that this one does not see. */
    bool possible = expected || (ctx->session_sync && service->options.synproxy != SYNPROXY_OFF);

    if (possible && service->options.mode <= MODE_DNAT &&
        synproxy_verify(ctx, packet, &handshake)) {
        service_count(ctx, service->id, SERVICE_EVENT_COOKIE_ACCEPTED);
        return open_flow(ctx, admission, &handshake);
    }
    if (!expected)
        answer_out_of_state(ctx, packet, admission->verdict.to_sender);
    return expected && !(packet_tcp(packet)->flags & TCP_RST) ? DROP_BAD_COOKIE : DROP_NO_FLOW;
}

static enum drop take_for_service(struct worker_ctx *ctx, const struct admission *admission,
                                  const struct service *service)
{
    struct packet *packet = admission->packet;

    if (packet->kind == KIND_TCP && !tcp_flags_are_sane(packet_tcp(packet)->flags))
        return DROP_TCP_FLAGS;
    if (admission->verdict.refusal != DROP_NONE)
        return admission->verdict.refusal;
    if (admission->verdict.action == ACTION_COOKIE) {
        synproxy_answer_one(ctx, &admission->verdict, packet);
        return DROP_NONE;
    }
    if (!admission->key.opens)
        return open_by_cookie(ctx, admission, service);
    /* One that was held back has been counted. */
    if (packet->kind == KIND_TCP && !(packet_meta(packet->mbuf)->flags & META_ASKED))
        service_count(ctx, service->id, SERVICE_EVENT_SYN);
    return open_flow(ctx, admission, NULL);
}

/* For a later segment, under the rules that its SYN would have met. */
static enum drop open_protected(struct worker_ctx *ctx, struct admission admission,
                                const struct handshake *handshake)
{
    admission.key.opens = true;
    classify(ctx->snapshot, &admission.key, &admission.verdict);
    admission.key.opens = !handshake;
    if (admission.verdict.refusal != DROP_NONE)
        return admission.verdict.refusal;
    firewall_count(ctx, admission.verdict.firewall_rule);
    return open_flow(ctx, &admission, handshake);
}

/* A cookie may be from before a restart or from another node, so every segment is tried for one. */
static enum drop take_from_client(struct worker_ctx *ctx, const struct admission *admission,
                                  const struct protect_rule *rule)
{
    struct packet *packet = admission->packet;
    struct handshake handshake;

    if (synproxy_verify(ctx, packet, &handshake)) {
        service_count(ctx, rule->id, SERVICE_EVENT_COOKIE_ACCEPTED);
        protect_count_handshake(ctx, &packet->tuple.dst);
        return open_protected(ctx, *admission, &handshake);
    }
    if (!protect_expects_cookies(ctx, rule, &packet->tuple.dst))
        return stateless_send(ctx, packet, &admission->verdict);
    if (packet_tcp(packet)->flags & (TCP_SYN | TCP_RST))
        return DROP_NO_FLOW;
    service_count(ctx, rule->id, SERVICE_EVENT_COOKIE_REJECTED);
    protect_challenge(ctx, packet, admission->verdict.route);
    return DROP_BAD_COOKIE;
}

/*
 * A connection may be older than the rule. It gets a flow from the server's next segment, which no
 * outsider can forge. Until then it is routed as before, or under the proxy its server is
 * challenged.
 */
static enum drop take_protected(struct worker_ctx *ctx, const struct admission *admission)
{
    const struct verdict *verdict = &admission->verdict;
    struct packet *packet = admission->packet;

    if (!tcp_flags_are_sane(packet_tcp(packet)->flags))
        return DROP_TCP_FLAGS;
    if (admission->key.opens && !protect_wants_cookie(ctx, verdict))
        return open_flow(ctx, admission, NULL);
    if (admission->key.opens) {
        synproxy_answer_one(ctx, verdict, packet);
        return DROP_NONE;
    }
    if (verdict->inbound)
        return take_from_client(ctx, admission, verdict->protect);
    if (packet_is_plain_ack(packet) && !(packet_meta(packet->mbuf)->flags & META_UNSURE) &&
        !firewall_denies_reverse(ctx, packet->tuple, verdict->route) &&
        open_protected(ctx, *admission, NULL) == DROP_NONE)
        return DROP_NONE;
    return stateless_send(ctx, packet, verdict);
}

/* Takes the packet, or else returns why it must be dropped. */
static enum drop take(struct worker_ctx *ctx, const struct admission *admission)
{
    const struct verdict *verdict = &admission->verdict;
    struct packet *packet = admission->packet;

    if (verdict->service)
        return take_for_service(ctx, admission, verdict->service);
    if (verdict->action == ACTION_POOL && packet->kind == KIND_UDP)
        quarantine_stray(ctx, &packet->tuple, verdict->resets);
    if (verdict->refusal != DROP_NONE) {
        if (verdict->resets)
            answer_out_of_state(ctx, packet, false);
        return verdict->refusal;
    }
    if (verdict->protect)
        return take_protected(ctx, admission);
    if (action_opens_flow(verdict->action))
        return open_flow(ctx, admission, NULL);
    if (verdict->action == ACTION_PING)
        answer_ping(ctx, packet, verdict->to_sender);
    else if (verdict->action == ACTION_IGNORE)
        packet_consume(ctx, packet->mbuf, action_note(verdict->action));
    else
        return stateless_send(ctx, packet, verdict);
    return DROP_NONE;
}

static __rte_noinline void note_rule(struct worker_ctx *ctx, const struct admission *admission)
{
    const struct verdict *verdict = &admission->verdict;

    /* What is allowed counts once for each connection. */
    if (verdict->refusal == DROP_FIREWALL ||
        (verdict->refusal == DROP_NONE && action_opens_flow(verdict->action) &&
         !protect_wants_cookie(ctx, verdict)))
        firewall_count(ctx, verdict->firewall_rule);
    if (ctx->observer)
        ctx->firewall.traced = verdict->firewall_rule->id;
}

static void act(struct worker_ctx *ctx, const struct admission *admission)
{
    if (unlikely(admission->verdict.firewall_rule))
        note_rule(ctx, admission);

    enum drop reason = take(ctx, admission);

    if (reason == DROP_NONE)
        return;
    owed_resets_answer(ctx, admission->packet, reason, admission->verdict.to_sender);
    service_count_refusal(ctx, verdict_id(&admission->verdict), reason);
    packet_drop(ctx, admission->packet->mbuf, reason);
}

void admit_classified(struct worker_ctx *ctx, struct packet *packet, const struct classify_key *key,
                      const struct verdict *verdict)
{
    if (!direct_check_takes(ctx, packet))
        act(ctx, &(struct admission){packet, .key = *key, .verdict = *verdict});
}

/* False if this worker is the one to admit the packet. */
static bool hand_off(struct worker_ctx *ctx, struct packet *packet)
{
    struct packet_meta *meta = packet_meta(packet->mbuf);

    if (ctx->workers == 1 || !packet_may_have_flow(ctx->snapshot, packet))
        return false;

    unsigned owner = ownership_of(ctx->ownership, &packet->tuple);
    struct stub *stub = owner == ctx->worker ? stub_find(ctx, &packet->tuple) : NULL;

    if (owner == ctx->worker && !stub)
        return false;
    if (meta->flags & META_AT_FLOW) {
        /* The flow has ended, and its stub is about to. */
        owed_resets_answer(ctx, packet, DROP_NO_FLOW, false);
        packet_drop(ctx, packet->mbuf, DROP_NO_FLOW);
    } else if (stub) {
        meta->flags |= META_AT_FLOW;
        stub_note_hand_off(stub, packet_hand_off(ctx, stub->worker, packet->mbuf));
    } else {
        packet_hand_off(ctx, owner, packet->mbuf);
    }
    return true;
}

/* Whether any worker may deal with it. A flow that is older than its static rule comes first. */
static bool is_stateless(const struct worker_ctx *ctx, const struct admission *admission)
{
    return admission->verdict.stateless &&
           !(admission->verdict.action == ACTION_STATIC &&
             packet_may_have_flow(ctx->snapshot, admission->packet) &&
             (engine_of(ctx)->statics_wait || stub_find(ctx, &admission->packet->tuple)));
}

__attribute__((flatten)) void admit_packet(struct worker_ctx *ctx, struct packet *packet)
{
    /* What is sure to need its owner goes there unclassified. */
    bool needs_owner =
        ctx->workers > 1 && !classify_may_be_stateless(ctx->snapshot, &packet->tuple);
    struct admission admission;

    if (direct_check_takes(ctx, packet) || (needs_owner && hand_off(ctx, packet)))
        return;
    ask_rules(ctx, packet, &admission);
    if (!is_stateless(ctx, &admission)) {
        if (!needs_owner && hand_off(ctx, packet))
            return;
        if (unlikely(packet->kind == KIND_ICMP_ERROR) && answer_relay_too_big(ctx, packet)) {
            packet_consume(ctx, packet->mbuf, "too big for a tunnel");
            return;
        }
        if (ctx->session_sync && peer_lookup_takes(ctx, packet, &admission.verdict))
            return;
    }
    act(ctx, &admission);
}

struct rte_mbuf *admit_fragment(struct worker_ctx *ctx, struct packet *fragment)
{
    /* As a NIC hashes a fragment: by its addresses alone. */
    unsigned owner =
        ownership_of(ctx->ownership, &(struct tuple){fragment->tuple.src, fragment->tuple.dst,
                                                     .protocol = IPPROTO_ICMP});
    struct admission admission;

    ask_rules(ctx, fragment, &admission);
    if (admission.verdict.action != ACTION_REASSEMBLE)
        act(ctx, &admission);
    else if (owner != ctx->worker)
        packet_hand_off(ctx, owner, fragment->mbuf);
    else
        return reassembly_add(ctx, fragment);
    return NULL;
}
