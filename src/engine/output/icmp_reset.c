/* Builds ICMP errors, RSTs and echo replies, and limits their rate. */
#include "icmp_reset.h"

#include "weir/net/rewrite.h"

#include "engine/core/packet_count.h"
#include "output.h"

enum { STRAY_RESETS_A_SECOND = 10000, STRAY_RESET_BURST = 1000, ICMP_BURST_MAX = 100 };

static bool spend_one(struct worker_ctx *ctx, struct bucket *bucket, uint64_t rate, uint64_t burst)
{
    if (!bucket_fill(bucket, ctx->now_ms, rate, burst))
        return false;
    bucket_spend(bucket, 1);
    return true;
}

static bool may_send_error_about(const struct packet *packet)
{
    /* Weir's own packets, errors, and fragments that may be part of an error (RFC 1812). */
    return !(packet_meta(packet->mbuf)->flags & META_GENERATED) && !packet->fragment_offset &&
           !packet_quotes_another(packet);
}

static void send_answer(struct worker_ctx *ctx, const struct packet *cause, struct hop *hop,
                        struct packet *answer, const char *note)
{
    packet_generate(ctx, answer->mbuf, packet_meta(cause->mbuf)->port, note);
    output_packet(ctx, hop, answer, ID_NONE, NULL);
}

static void send_error(struct worker_ctx *ctx, const struct packet *packet, bool to_sender,
                       bool as_destination, enum icmp_error_kind kind, uint32_t mtu)
{
    uint32_t rate = ctx->snapshot->options.icmp_rate;
    struct addr sender = packet_src(packet), dst = packet_dst(packet);
    const struct addr *own = port_source(ctx_port(ctx, packet_meta(packet->mbuf)->port), &sender);

    if (kind == ICMP_ERROR_TOO_BIG)
        too_big_note(ctx, packet, mtu);
    if (as_destination || (!own && snapshot_owns(ctx->snapshot, &dst)))
        own = &dst;
    if (!own || !may_send_error_about(packet) ||
        !spend_one(ctx, &ctx->output->icmp_bucket, rate, RTE_MIN(rate, (uint32_t)ICMP_BURST_MAX)))
        return;

    struct hop *hop = answer_hop(ctx, packet, to_sender);
    struct rte_mbuf *mbuf = hop ? packet_allocate(ctx) : NULL;
    struct packet error;

    if (!mbuf)
        return;
    packet_build_error(&error, mbuf, own, packet, kind, mtu);
    send_answer(ctx, packet, hop, &error, "ICMP error");
}

void icmp_send_error(struct worker_ctx *ctx, const struct packet *packet, enum icmp_error_kind kind,
                     uint32_t mtu)
{
    send_error(ctx, packet, false, false, kind, mtu);
}

static bool is_for_tunnel(const struct worker_ctx *ctx, const struct packet *inner, bool gue)
{
    const struct service *service =
        inner->trackable ? snapshot_service(ctx->snapshot, &inner->tuple) : NULL;

    return service && service->options.mode == (gue ? MODE_GUE : MODE_IPIP) &&
           addr_is_routable(&inner->tuple.src);
}

bool answer_relay_too_big(struct worker_ctx *ctx, const struct packet *error)
{
    const struct address_entry *entry = snapshot_address(ctx->snapshot, &error->tuple.dst);
    uint32_t mtu = packet_error_mtu(error);
    struct packet outer, inner;

    if (!entry || entry->port == PORT_NONE || !mtu || packet_quote(error, &outer) ||
        !packet_quote_inner(&outer, &inner) || !is_for_tunnel(ctx, &inner, outer.kind == KIND_UDP))
        return false;

    uint32_t overhead = inner.ip - outer.ip;
    uint32_t least = inner.family == IPV6 ? IPV6_MIN_MTU : IPV4_USUAL_MIN_MTU;

    /* From the service's address, since that of this port may be private. */
    inner.mbuf = error->mbuf;
    if (snapshot_route(ctx->snapshot, &inner.tuple.src))
        send_error(ctx, &inner, false, true, ICMP_ERROR_TOO_BIG,
                   RTE_MAX(mtu, least + overhead) - overhead);
    return true;
}

/* RFC 9293: the sequence number is what the segment acknowledges, or no RST would be believed. */
static void reset(struct worker_ctx *ctx, const struct packet *packet, bool to_sender)
{
    const struct tcp *tcp = packet_tcp(packet);
    struct tuple back = tuple_reversed(&packet->tuple);
    struct segment segment = {.seq = ntohl(tcp->ack), .flags = TCP_RST};
    struct hop *hop = answer_hop(ctx, packet, to_sender);
    struct rte_mbuf *mbuf = hop ? packet_allocate(ctx) : NULL;
    struct packet answer;

    if (!mbuf)
        return;
    if (!(tcp->flags & TCP_ACK))
        segment = (struct segment){.ack = ntohl(tcp->seq) + packet_tcp_data_size(packet) + 1,
                                   .flags = TCP_RST | TCP_ACK};
    packet_build_tcp(&answer, mbuf, &back, &segment);
    send_answer(ctx, packet, hop, &answer, "RST");
}

void answer_out_of_state(struct worker_ctx *ctx, const struct packet *packet, bool to_sender)
{
    if (packet->kind == KIND_TCP && (packet_tcp(packet)->flags & (TCP_ACK | TCP_RST)) == TCP_ACK &&
        !(packet_meta(packet->mbuf)->flags & META_UNSURE) &&
        spend_one(ctx, &ctx->output->reset_bucket, STRAY_RESETS_A_SECOND, STRAY_RESET_BURST))
        reset(ctx, packet, to_sender);
}

void answer_refuse(struct worker_ctx *ctx, const struct packet *packet, bool to_sender)
{
    if (packet->kind != KIND_TCP)
        send_error(ctx, packet, to_sender, true, ICMP_ERROR_PORT, 0);
    else if (!(packet_tcp(packet)->flags & TCP_RST))
        reset(ctx, packet, to_sender);
}

void answer_ping(struct worker_ctx *ctx, struct packet *packet, bool to_sender)
{
    struct hop *hop = answer_hop(ctx, packet, to_sender);
    struct packet_meta request = *packet_meta(packet->mbuf), *reply = packet_meta(packet->mbuf);

    if (!hop) {
        packet_drop(ctx, packet->mbuf, DROP_NO_ROUTE);
        return;
    }
    packet_recycle(ctx, packet->mbuf, "ping");
    packet_reflect_echo(packet);
    packet_generate(ctx, packet->mbuf, request.port, "echo reply");
    if (request.fragment_limit || packet->size > hop_mtu(ctx, hop)) {
        reply->fragment_limit = request.fragment_limit;
        reply->fragment_id = output_fresh_id(ctx, &packet->tuple.dst);
    }
    output_packet(ctx, hop, packet, ID_NONE, NULL);
}
