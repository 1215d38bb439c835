/*
 * The fast path of first packets: a plain SYN or datagram that opens a flow under a service, a NAT
 * rule or the firewall. It takes the slow path's steps, and spares only what a plain packet has no
 * need of.
 */
#include "weir/net/segment.h"

#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/setup/flow_firewall.h"
#include "engine/setup/flow_setup.h"
#include "engine/synproxy/protect.h"
#include "fastpath.h"

/* For so long after a routed flow has opened, bursts fetch the places of others' replies. */
enum { ROUTING_MS = 10 };

static __rte_always_inline bool may_open(struct datagram_at at)
{
    const struct tcp *tcp = datagram_payload(at);

    return datagram_is_sound(at) && *ip_ttl(at.ip, at.family) > 1 &&
           (*ip_protocol(at.ip, at.family) == IPPROTO_UDP || (tcp->flags & TCP_CONTROL) == TCP_SYN);
}

static __rte_always_inline void guess_places(const struct worker_ctx *ctx, struct prefetches *list,
                                             struct datagram_at at)
{
    struct tuple tuple = datagram_tuple(at), reply = tuple_reversed(&tuple);

    if (ctx->snapshot->features & FEATURE_MAPPINGS && snat_prefetch(ctx, list, &tuple))
        return;
    if (ctx->now_ms < engine_of(ctx)->routing_until_ms &&
        !snapshot_address(ctx->snapshot, &tuple.dst))
        prefetch_bucket_later(list, &ctx->flows.index,
                              flow_table_slot(&ctx->flows, tuple_key(&reply, at.family)));
}

const struct rx_packet *open_fastpath_prefetch(struct worker_ctx *ctx,
                                               const struct rx_packet *first,
                                               const struct rx_packet *end)
{
    /* More would push each other out of the first cache before they are used. */
    enum { LINES_AT_ONCE = 160 };
    struct prefetches list;
    const struct rx_packet *rx_packet = first;

    for (list.count = 0; rx_packet < end && list.count < LINES_AT_ONCE; rx_packet++) {
        if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV4)
            guess_places(ctx, &list, rx_packet_datagram(rx_packet, IPV4));
        else if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV6)
            guess_places(ctx, &list, rx_packet_datagram(rx_packet, IPV6));
    }
    prefetch_all(&list);
    return rx_packet;
}

static __rte_noinline void parse(const struct rx_packet *rx_packet, struct packet *packet)
{
    *packet_meta(rx_packet->frame) = (struct packet_meta){.port = rx_packet->port};
    datagram_parse(rx_packet_datagram(rx_packet, rx_packet->fastpath % FAMILIES), packet);
}

static __rte_always_inline bool forward_first(struct worker_ctx *ctx,
                                              const struct rx_packet *rx_packet, struct flow *flow,
                                              enum family family)
{
    enum { EDITED = FLOW_ONE_WAY | FLOW_HEADER_DUE | FLOW_TOA };
    struct datagram_at at = rx_packet_datagram(rx_packet, family);
    struct account *account = &ctx->accounts[flow->id];

    if (flow->flags & EDITED || flow_crosses_families(flow) || flow->tw_reuse || flow->one_packet)
        return false;

    struct hop *hop = hop_of_flow(ctx, flow, ORIGINAL).hop;

    if (unlikely(!hop || !fastpath_may_send(ctx, at, hop)))
        return false;
    if (flow->protocol == IPPROTO_TCP) {
        uint32_t mss = output_syn_mss(ctx, rx_packet->port, hop_port(hop), family);

        tcp_track_first(ctx, flow, datagram_payload(at), at.size - ip_header_size(family));
        if (unlikely(mss < UINT16_MAX)) {
            struct packet syn;

            parse(rx_packet, &syn);
            segment_clamp_mss(&syn, mss);
        }
    }
    account->traffic[ORIGINAL].packets++;
    account->traffic[ORIGINAL].bytes += at.size;
    fastpath_translate(ctx, at, &ctx->flows, flow, ORIGINAL, hop, flow->protocol);
    if (unlikely(ctx->observer))
        trace_emit(ctx, (struct observation){.event = PACKET_FORWARDED,
                                             .frame = at.frame,
                                             .port = hop_port(hop),
                                             .id = flow->id,
                                             .note = flow_note(ORIGINAL)});
    return true;
}

static __rte_always_inline bool open_plain(struct worker_ctx *ctx,
                                           const struct rx_packet *rx_packet, enum family family)
{
    struct datagram_at at = rx_packet_datagram(rx_packet, family);

    /* In a cluster a datagram may be another node's, and the others hear of its flow at once. */
    if (!may_open(at) || (ctx->session_sync && *ip_protocol(at.ip, family) == IPPROTO_UDP) ||
        fastpath_may_have_flow(ctx, rx_packet) ||
        (ctx->workers > 1 && datagram_owner(ctx, at) != ctx->worker))
        return false;

    struct tuple tuple = datagram_tuple(at);
    struct classify_key key = {
        &tuple,          &tuple.src,        tuple.protocol == IPPROTO_TCP ? KIND_TCP : KIND_UDP,
        rx_packet->port, .trackable = true, .opens = true};
    struct verdict verdict;
    struct flow *flow = NULL;
    struct packet packet;

    classify(ctx->snapshot, &key, &verdict);
    if ((verdict.action == ACTION_SERVICE || verdict.action == ACTION_SNAT ||
         (verdict.action == ACTION_ROUTE && !protect_wants_cookie(ctx, &verdict))) &&
        verdict.refusal == DROP_NONE && flow_setup_refusal(ctx, &key, &verdict) == DROP_NONE)
        flow = flow_create_at(ctx, &tuple, rx_packet->slot, verdict_id(&verdict),
                              flow_first_state(&key), false);
    if (unlikely(!flow)) {
        parse(rx_packet, &packet);
        admit_classified(ctx, &packet, &key, &verdict);
        return true;
    }
    if (verdict.action == ACTION_ROUTE)
        engine_of(ctx)->routing_until_ms = ctx->now_ms + ROUTING_MS;
    if (verdict.service)
        flow->sender = ((const struct ethernet *)at.ip - 1)->src;
    if (verdict.service && key.kind == KIND_TCP)
        service_count(ctx, verdict.service->id, SERVICE_EVENT_SYN);

    enum drop step = flow_setup_begin(ctx, flow, &key, &verdict);

    if (unlikely(ctx->snapshot->firewall)) {
        firewall_count(ctx, verdict.firewall_rule);
        step = step == DROP_NONE ? firewall_judge_steps(ctx, flow, step) : step;
    }
    if (unlikely(step != DROP_NONE)) {
        parse(rx_packet, &packet);
        flow_setup_finish(ctx, flow, &packet, step);
        return true;
    }
    flow_start(ctx, flow);
    if (!forward_first(ctx, rx_packet, flow, family)) {
        parse(rx_packet, &packet);
        flow_receive(ctx, flow, ORIGINAL, &packet);
    }
    return true;
}

__attribute__((flatten)) bool open_fastpath(struct worker_ctx *ctx,
                                            const struct rx_packet *rx_packet)
{
    if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV4)
        return open_plain(ctx, rx_packet, IPV4);
    return rx_packet->fastpath == FASTPATH_NO_FLOW + IPV6 && open_plain(ctx, rx_packet, IPV6);
}
