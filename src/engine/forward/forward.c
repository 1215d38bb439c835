/* Translates any packet of a flow: across families, in a tunnel, in pieces or as an ICMP error. */
#include "forward.h"

#include "weir/net/rewrite.h"
#include "weir/net/segment.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/hairpin.h"
#include "engine/core/packet_count.h"
#include "engine/nat/nat_ref.h"
#include "engine/tcp/client_address.h"
#include "rewrite.h"
#include "stateless.h"

void flow_set_rpf_port(struct flow *flow, enum side side, unsigned port)
{
    flow->flags |= FLOW_RPF << side;
    if (side == REPLY || !(flow->flags & FLOW_RPF << REPLY))
        flow->rpf_port = port;
    if (side == ORIGINAL && !(flow->flags & FLOW_VIA_SENDER))
        flow->sender_port = port;
}

void flow_set_rpf(const struct worker_ctx *ctx, struct flow *flow, enum side side,
                  const struct addr *source)
{
    const struct route *route = snapshot_route(ctx->snapshot, source);

    flow_set_rpf_port(flow, side, route ? route->port : 0);
}

struct addr error_sender(const struct packet *error, const struct tuple *to)
{
    struct addr router = packet_src(error);
    bool source_stays = addr_equal(&error->tuple.src, &to->src);

    return source_stays && addr_is_unicast(&router) && !addr_is_link_local(&router) ? router
                                                                                    : to->src;
}

/* Until the backend has answered, an error from its side can only be about the SYN. */
static uint32_t quoted_seq_offset(const struct worker_ctx *ctx, const struct flow *flow,
                                  enum side side)
{
    uint32_t offset = tcp_seq_offset(flow, side_other(side));

    return side == REPLY && !(flow->seen[REPLY] & SEEN_SYN)
               ? client_address_make_room(ctx, flow, TCP_SYN, offset)
               : offset;
}

static bool translate_error(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                            const struct hop *hop, struct packet *error, const struct tuple *to)
{
    const struct nat_rule *rule = ctx_target(ctx, flow->id)->rule;
    struct addr router = packet_src(error), sender = error_sender(error, to);

    /* A routed flow's routers are shown and hidden as they would be without it. */
    if (flow->id == ID_NONE && !flow->from_host && snapshot_has_routed_flows(ctx->snapshot) &&
        hop->state != HOP_LOOP)
        sender = stateless_error_sender(ctx, error, to, hop_port(hop));
    /* NAT64 can name IPv4 routers, which lets traceroute show them. */
    if (rule && rule->options.nat64 && error->family == IPV4 && tuple_family(to) == IPV6)
        sender = addr_embed(&rule->options.prefix, &router);
    return packet_rewrite_error(error, to, &sender, quoted_seq_offset(ctx, flow, side));
}

/* Whether a translated packet needs an identification that weir has chosen. */
static bool needs_fresh_id(const struct worker_ctx *ctx, const struct flow *flow,
                           const struct hop *hop, const struct packet *packet)
{
    if (flow_crosses_families(flow) && packet->family == IPV4 && !packet_dont_fragment(packet))
        return true;
    /* NAT64 gives each IPv4 sender an address of its own (RFC 7915). */
    if (flow_crosses_families(flow) && packet->family == IPV6 && ctx_target(ctx, flow->id)->rule)
        return false;
    /* Senders that come to share an address must not share an identification (RFC 7857). */
    return packet->mbuf->next || packet->size > output_piece_size(ctx, hop, packet);
}

static bool translate(struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      const struct hop *hop, struct packet *packet)
{
    struct tuple other = ctx_tuple(ctx, flow, side_other(side)), to = tuple_reversed(&other);
    struct packet_meta *meta = packet_meta(packet->mbuf);
    bool source_stays = addr_equal(&to.src, &packet->tuple.src);

    if (packet->kind == KIND_ICMP_ERROR)
        return translate_error(ctx, flow, side, hop, packet, &to);
    packet_rewrite(packet, &to);
    if (source_stays || !needs_fresh_id(ctx, flow, hop, packet))
        return true;
    meta->fragment_id = output_fresh_id(ctx, &to.dst);
    if (packet->family == IPV4)
        packet_set_ipv4_id(packet, meta->fragment_id);
    if (packet->family == IPV4 && flow_crosses_families(flow))
        packet_allow_fragments(packet);
    return true;
}

void tunnel_enter(struct worker_ctx *ctx, const struct hop *hop, struct packet *packet,
                  const struct tuple *tunnel)
{
    struct packet_meta *meta = packet_meta(packet->mbuf);
    unsigned overhead = tunnel_overhead(tuple_family(tunnel), tunnel->dst_port);
    bool whole = packet_dont_fragment(packet) && !packet->mbuf->next &&
                 packet->size + overhead <= hop_mtu(ctx, hop);

    meta->fragment_limit = 0;
    meta->fragment_id = whole ? 0 : output_fresh_id(ctx, &tunnel->dst);
    packet_encapsulate(packet, tunnel, whole, meta->fragment_id);
}

static bool encapsulate(struct worker_ctx *ctx, const struct flow *flow, const struct hop *hop,
                        struct packet *packet)
{
    struct tuple tunnel;

    if (hop->state == HOP_LOOP || !flow_tunnel(ctx, flow, hop_port(hop), &tunnel))
        return false;
    tunnel_enter(ctx, hop, packet, &tunnel);
    return true;
}

void flow_deliver(struct worker_ctx *ctx, struct flow *flow, enum side side, struct hop *hop,
                  struct packet *packet, const char *note)
{
    if (unlikely(hop->state == HOP_LOOP) && !flow->from_host)
        hairpin_note(packet->mbuf,
                     (struct hairpin){{flow_source(&ctx->flows, flow, side), flow->sender_port},
                                      flow->tuples[side].src_port,
                                      .side = side});
    output_pass(ctx, packet, hop);
    if (flow_is_tunnelled(flow, side) && !encapsulate(ctx, flow, hop, packet))
        packet_drop(ctx, packet->mbuf, DROP_NO_ROUTE);
    else
        output_packet(ctx, hop, packet, flow->id, note);
}

/* Handshakes and handed-off packets have missed their fast path, but most can leave by it. */
static __rte_always_inline bool emit_by_fastpath(struct worker_ctx *ctx, const struct flow *flow,
                                                 enum side side, struct hop *hop,
                                                 struct packet *packet, enum family family)
{
    struct datagram_at at = {packet->mbuf, packet->ip, packet->size, family};

    if (flow_crosses_families(flow) || flow->flags & FLOW_ONE_WAY || ctx->observer ||
        packet->mbuf->next || (packet->kind != KIND_TCP && packet->kind != KIND_UDP) ||
        packet->payload != datagram_payload(at) || packet_meta(packet->mbuf)->fragment_limit ||
        !output_counts_as_hop(packet) || !fastpath_may_send(ctx, at, hop))
        return false;
    output_clamp_syn(ctx, packet, hop);
    fastpath_translate(ctx, at, &ctx->flows, flow, side, hop, packet->protocol);
    return true;
}

static void emit(struct worker_ctx *ctx, struct flow *flow, enum side side, struct hop *hop,
                 struct packet *packet)
{
    if (packet->kind == KIND_TCP && tcp_needs_edit(flow))
        tcp_edit(ctx, flow, side, packet);
    if (packet->family == IPV4 ? emit_by_fastpath(ctx, flow, side, hop, packet, IPV4)
                               : emit_by_fastpath(ctx, flow, side, hop, packet, IPV6))
        return;
    if (flow->flags & FLOW_ONE_WAY || translate(ctx, flow, side, hop, packet))
        flow_deliver(ctx, flow, side, hop, packet, flow_note(side));
    else
        packet_drop(ctx, packet->mbuf, DROP_UNTRANSLATABLE);
}

/* A segment that would outgrow the other side's MSS or the link goes as several. */
static void emit_in_pieces(struct worker_ctx *ctx, struct flow *flow, enum side side,
                           struct hop *hop, struct packet *packet)
{
    uint32_t room = tcp_room(ctx, flow, side, hop, packet);

    while (packet_tcp_data_size(packet) > room) {
        struct rte_mbuf *mbuf = packet_allocate(ctx);
        struct packet rest;

        if (!mbuf) {
            segment_truncate(packet, room);
            break;
        }
        segment_split(packet, room, &rest, mbuf);
        packet_generate(ctx, mbuf, packet_meta(packet->mbuf)->port, "rest of a segment");
        *packet_meta(mbuf) = *packet_meta(packet->mbuf);
        if (hairpin_of(mbuf))
            *hairpin_of(mbuf) = *hairpin_of(packet->mbuf);
        emit(ctx, flow, side, hop, packet);
        *packet = rest;
    }
    emit(ctx, flow, side, hop, packet);
}

void flow_send_segment(struct worker_ctx *ctx, struct flow *flow, enum side side,
                       const struct segment *segment, const char *note)
{
    struct nexthop_result via = hop_of_flow(ctx, flow, side);
    struct rte_mbuf *mbuf = packet_allocate(ctx);
    struct tuple tuple = ctx_tuple(ctx, flow, side);
    struct packet packet;

    if (!mbuf)
        return;
    packet_build_tcp(&packet, mbuf, &tuple, segment);
    /* Only in the first SYN to another backend, since they may be why a backend is silent. */
    if (unlikely(segment->flags & TCP_SYN) && flow->retries && flow->tries == 1 &&
        !(flow->flags & FLOW_PROXIED))
        syn_options_restore(ctx, flow, &packet);
    packet_generate(ctx, mbuf, via.hop ? hop_port(via.hop) : 0, note);
    if (via.hop)
        emit(ctx, flow, side, via.hop, &packet);
    else
        packet_drop(ctx, mbuf, via.refusal);
}

static bool fits(struct worker_ctx *ctx, const struct flow *flow, enum side side,
                 const struct hop *hop, struct packet *packet)
{
    enum family family = flow_family(flow, side_other(side));
    int growth = 0;

    if (flow_is_tunnelled(flow, side))
        growth = (int)tunnel_overhead(family, flow->delivery == DELIVERY_GUE);
    else if (flow->flags & FLOW_ONE_WAY)
        family = packet->family;
    else if (family != packet->family)
        growth = (int)ip_header_size(family) - (int)packet_header_size(packet);
    if (packet->kind == KIND_TCP && flow->flags & FLOW_PROXIED && tcp_may_split(flow, packet))
        return true;
    return output_check_size(ctx, packet, hop, family, growth);
}

static void track_datagram(struct worker_ctx *ctx, struct flow *flow, enum side side)
{
    flow->seen_ms = ctx->now_ms;
    if (side == REPLY && flow->state == STATE_UDP_UNANSWERED)
        flow_set_state(ctx, flow, STATE_UDP_ANSWERED);
    else if (side == REPLY && flow->state == STATE_ICMP_UNANSWERED)
        flow_set_state(ctx, flow, STATE_ICMP_ANSWERED);
}

enum drop flow_forward(struct worker_ctx *ctx, struct flow *flow, enum side side,
                       struct packet *packet)
{
    bool tcp = packet->kind == KIND_TCP;
    enum tcp_probe probe = PROBE_NONE;

    /* It would show the client what an earlier one sent from this port. */
    if (packet->kind == KIND_ICMP_ERROR && !tcp_owns_error(flow, side, packet))
        return DROP_TCP_OUT_OF_WINDOW;
    if (packet->kind == KIND_ICMP_ERROR)
        tcp_heed_path_mtu(flow, side, packet);
    /* Whatever becomes of this packet, the next is scheduled anew. */
    if (packet->kind == KIND_UDP && side == ORIGINAL && flow->one_packet)
        flow_detach(ctx, flow);

    struct nexthop_result via = hop_of_flow(ctx, flow, side);

    if (!via.hop)
        return via.refusal;
    if ((via.hop->state != HOP_HOST && !output_check_ttl(ctx, packet)) ||
        !fits(ctx, flow, side, via.hop, packet))
        return DROP_NONE;

    enum drop verdict = tcp ? tcp_track(ctx, flow, side, packet, &probe) : DROP_NONE;

    if (verdict != DROP_NONE) {
        tcp_send_probe(ctx, flow, probe, packet);
        return verdict;
    }
    /* An ICMP error neither refreshes a flow nor ends it (RFC 5508). */
    if (!tcp && packet->kind != KIND_ICMP_ERROR)
        track_datagram(ctx, flow, side);
    if (unlikely(flow->ref_state == REF_IDLE)) {
        nat_ref_update(ctx, flow);
        flow_reschedule(ctx, flow);
    }
    ctx->accounts[flow->id].traffic[side].packets++;
    ctx->accounts[flow->id].traffic[side].bytes += packet->size;
    if (tcp && side == ORIGINAL && flow->flags & FLOW_HEADER_DUE)
        client_address_precede(ctx, flow, packet);
    if (tcp && tcp_may_split(flow, packet))
        emit_in_pieces(ctx, flow, side, via.hop, packet);
    else
        emit(ctx, flow, side, via.hop, packet);
    return DROP_NONE;
}
