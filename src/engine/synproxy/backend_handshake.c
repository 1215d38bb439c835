/* The backend's half: weir's own SYN, and joining the two connections. */
#include "weir/net/rewrite.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/copies.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/output/icmp_reset.h"
#include "engine/output/output.h"
#include "engine/tcp/client_address.h"
#include "protect.h"
#include "synproxy.h"

void synproxy_adopt(struct worker_ctx *ctx, struct flow *flow, const struct packet *ack,
                    const struct handshake *handshake)
{
    const struct tcp *tcp = packet_tcp(ack);
    const struct tcp_options *client = &handshake->client;

    flow->flags |= FLOW_PROXIED;
    flow->isn = ntohl(tcp->seq) - 1;
    flow->next[ORIGINAL] = flow->acked[ORIGINAL] = ntohl(tcp->seq);
    /* Until the backend answers, its side stands in the cookie's numbering. */
    flow->next[REPLY] = flow->acked[REPLY] = ntohl(tcp->ack);
    flow->ts_last[ORIGINAL] = client->tsval;
    flow->ts_last[REPLY] = client->tsecr;
    flow->window[ORIGINAL] = ntohs(tcp->window);
    flow->mss[ORIGINAL] = client->mss;
    flow->seen[ORIGINAL] = SEEN_SYN | tcp_options_seen(client) | (handshake->ecn ? SEEN_ECN : 0);
    flow->offered_scale = client->scale == SCALE_NONE ? 0 : handshake->offered_scale;
    flow_set_scale(flow, ORIGINAL, client->scale);
    flow->seen_ms = ctx->now_ms;
}

static uint16_t backend_link_mss(struct worker_ctx *ctx, struct flow *flow)
{
    const struct hop *hop = hop_of_flow(ctx, flow, ORIGINAL).hop;

    if (!hop || hop->state == HOP_LOOP)
        return tcp_mss_for_mtu(flow_family(flow, REPLY), UINT16_MAX);
    return output_port_mss(ctx, hop_port(hop), flow_family(flow, REPLY));
}

void synproxy_send_syn(struct worker_ctx *ctx, struct flow *flow)
{
    unsigned scale = flow_scale(flow, ORIGINAL);
    uint32_t window = (uint32_t)flow->window[ORIGINAL] << (scale == SCALE_NONE ? 0 : scale);

    tcp_send_syn(ctx, flow, RTE_MIN(flow->mss[ORIGINAL], backend_link_mss(ctx, flow)),
                 RTE_MIN(window, (uint32_t)UINT16_MAX));
}

void synproxy_connect(struct worker_ctx *ctx, struct flow *flow)
{
    tcp_offset_for_reuse(ctx, flow);
    flow->flags |= FLOW_SEQADJ;
    synproxy_send_syn(ctx, flow);
}

/* What is known of the flow's service or protected server, to be added to. Or NULL. */
static struct learned_options *learned_for(struct worker_ctx *ctx, const struct flow *flow)
{
    const struct service *service = synproxy_service(ctx, flow);

    if (service) {
        ctx->synproxy->services[service->id].learned = synproxy_recall(ctx, service->id);
        return &ctx->synproxy->services[service->id].learned;
    }
    if (!protect_rule_of(ctx, flow))
        return NULL;

    struct server_slot slot =
        protect_slot(ctx, (struct addr[]){ctx_tuple(ctx, flow, ORIGINAL).dst});

    slot.server->learned = protect_recall(ctx, slot);
    slot.server->learned_tag = slot.tag;
    return &slot.server->learned;
}

static void learn(struct worker_ctx *ctx, const struct flow *flow,
                  const struct tcp_options *backend)
{
    struct learned_options *learned = learned_for(ctx, flow);

    if (!learned)
        return;
    learned->lacks |=
        flow->seen[ORIGINAL] & ~flow->seen[REPLY] & (SEEN_SACK | SEEN_TIMESTAMPS | SEEN_ECN);
    /* Some stacks answer with no more than the client's MSS, which says nothing of their own. */
    if (flow->mss[REPLY] < flow->mss[ORIGINAL])
        learned->mss = RTE_MIN(flow->mss[REPLY], learned->mss ? learned->mss : UINT16_MAX);
    if (flow_scale(flow, ORIGINAL) != SCALE_NONE) {
        learned->scale = backend->scale == SCALE_NONE ? 0 : backend->scale;
        learned->has_scale = true;
    }
}

static void confirm(struct worker_ctx *ctx, struct flow *flow)
{
    /* This ACK may open a connection, even if the backend has had one from it before. */
    if (flow->flags & FLOW_TOA)
        flow->flags |= FLOW_TOA_DUE;
    if (flow->flags & FLOW_HEADER_DUE)
        client_address_send(ctx, flow);
    else
        tcp_acknowledge_backend(ctx, flow, NULL, 0);
}

static void establish(struct worker_ctx *ctx, struct flow *flow, const struct packet *syn_ack)
{
    const struct tcp *tcp = packet_tcp(syn_ack);
    struct tcp_options backend = tcp_options_read(tcp);
    uint32_t first_byte = ntohl(tcp->seq) + 1;
    uint16_t mss =
        backend.mss ? RTE_MAX(backend.mss, (uint16_t)MSS_MIN) : tcp_default_mss(syn_ack->family);
    uint8_t seen =
        tcp_options_seen(&backend) | ((tcp->flags & (TCP_ECE | TCP_CWR)) == TCP_ECE ? SEEN_ECN : 0);

    if (client_address_applies(flow))
        client_address_note_syn_ack(ctx, flow, tcp);
    flow->seen[REPLY] = SEEN_SYN | SEEN_SYN_ACKED | (seen & flow->seen[ORIGINAL]);
    flow->seen[ORIGINAL] |= SEEN_SYN_ACKED;
    flow->mss[REPLY] = RTE_MIN(mss, backend_link_mss(ctx, flow));
    flow->seq_offset[REPLY] = flow->next[REPLY] - first_byte;
    flow->next[REPLY] = flow->acked[REPLY] = first_byte;
    /* The backend's clock, or weir's in its place, goes on from the timestamp of the cookie. */
    backend.tsval = backend.has_timestamp ? backend.tsval : (uint32_t)ctx->now_ms;
    flow->ts_offset[REPLY] = flow->ts_last[REPLY] - backend.tsval;
    flow->ts_last[REPLY] = backend.tsval;
    learn(ctx, flow, &backend);
    if (flow_scale(flow, ORIGINAL) == SCALE_NONE)
        flow->scales = 0;
    else if (backend.scale == SCALE_NONE)
        flow->flags |= FLOW_UNSCALED_BACKEND;
    else
        flow_set_scale(flow, REPLY, backend.scale);
    flow->tries = 0;
    tcp_update_state(ctx, flow);
    confirm(ctx, flow);
    hold_release(ctx, &flow->held);
}

static bool answers_syn(const struct worker_ctx *ctx, const struct flow *flow,
                        const struct tcp *tcp)
{
    return tcp->flags & TCP_ACK && tcp_peer_ack(ctx, flow, REPLY, tcp) == flow->isn + 1;
}

static enum interception hear_backend(struct worker_ctx *ctx, struct flow *flow,
                                      struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);

    if (!answers_syn(ctx, flow, tcp) || !(tcp->flags & (TCP_SYN | TCP_RST))) {
        /* It has an old connection on this tuple. The RST clears the way for the next SYN. */
        if (sync_may_clear_tuple(ctx, flow))
            answer_out_of_state(ctx, packet, false);
        packet_drop(ctx, packet->mbuf, DROP_TCP_HANDSHAKE);
        return SEGMENT_TAKEN;
    }

    bool refuses = tcp->flags & TCP_RST;

    if (!refuses)
        establish(ctx, flow, packet);
    packet_consume(ctx, packet->mbuf, "the backend's answer to weir's SYN");
    return refuses ? BACKEND_REFUSES : SEGMENT_TAKEN;
}

static void hear_client(struct worker_ctx *ctx, struct flow *flow, struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint32_t seq = ntohl(tcp->seq), size = packet_tcp_data_size(packet) + !!(tcp->flags & TCP_FIN);

    if (tcp->flags & TCP_RST && serial_between(seq, flow->acked[ORIGINAL], flow->next[ORIGINAL])) {
        packet_consume(ctx, packet->mbuf, "the client gave up");
        flow->next[ORIGINAL] = flow->acked[ORIGINAL];
        tcp_reset(ctx, flow, REPLY);
        flow_end(ctx, flow);
    } else if (tcp->flags & (TCP_RST | TCP_SYN) || ntohl(tcp->ack) != flow->next[REPLY] ||
               seq - flow->acked[ORIGINAL] > WINDOW_SLACK) {
        packet_drop(ctx, packet->mbuf,
                    tcp->flags & TCP_RST ? DROP_TCP_BAD_RESET : DROP_TCP_HANDSHAKE);
    } else if (size) {
        tcp_advance(flow, ORIGINAL, seq + size, flow->next[REPLY], ntohs(tcp->window));
        flow_hold(ctx, flow, packet);
    } else {
        tcp_advance(flow, ORIGINAL, seq, flow->next[REPLY], ntohs(tcp->window));
        packet_consume(ctx, packet->mbuf, "the client's answer to a cookie");
    }
}

static bool intercept_repeat(struct worker_ctx *ctx, struct flow *flow, enum side side,
                             struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);

    if (side == ORIGINAL ? ntohl(tcp->seq) != flow->isn : !answers_syn(ctx, flow, tcp))
        return false;
    if (side == REPLY && ntohl(tcp->seq) + 1 == flow->acked[REPLY])
        confirm(ctx, flow);
    packet_consume(ctx, packet->mbuf, "a repeat from the handshake");
    return true;
}

enum interception synproxy_intercept(struct worker_ctx *ctx, struct flow *flow, enum side side,
                                     struct packet *packet)
{
    if (flow->state == STATE_TCP_CONNECTING) {
        if (side == REPLY)
            return hear_backend(ctx, flow, packet);
        hear_client(ctx, flow, packet);
        return SEGMENT_TAKEN;
    }
    if (packet_tcp(packet)->flags & TCP_SYN)
        return intercept_repeat(ctx, flow, side, packet) ? SEGMENT_TAKEN : SEGMENT_PASSES;
    /* A backend without ECN would never echo the mark, so the client gets a loss instead. */
    if (side == ORIGINAL && tcp_bleaches_ecn(flow) &&
        (packet_tos(packet) & IP_ECN_MASK) == IP_ECN_CONGESTED) {
        packet_drop(ctx, packet->mbuf, DROP_UNTRANSLATABLE);
        return SEGMENT_TAKEN;
    }
    return SEGMENT_PASSES;
}
