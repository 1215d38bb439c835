#include "forward.h"

#include "weir/net/rewrite.h"
#include "weir/net/segment.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/packet_count.h"
#include "engine/nat/lease.h"
#include "engine/output/output.h"
#include "engine/pipeline/destination.h"
#include "engine/setup/flow_setup.h"
#include "engine/setup/revalidate.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/synproxy.h"
#include "engine/tcp/client_address.h"
#include "engine/tcp/tcp.h"
#include "rewrite.h"
#include "unanswered.h"

static bool is_from_new_sender(const struct flow *flow, enum side side, const struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    return flow->flags & FLOW_VIA_SENDER && side == ORIGINAL && !flow->from_host && !meta->loops &&
           (meta->port != flow->sender_port ||
            !mac_equal(&packet_ethernet(packet)->src, &flow->sender));
}

/* Under direct return weir misses a backend's RST, so a client's SYN may meet the old flow. */
static bool repeats_syn_in_vain(const struct engine *engine, const struct flow *flow,
                                const struct packet *packet)
{
    return flow->flags & FLOW_LATE_SYN && flow->flags & FLOW_ONE_WAY && packet_is_syn(packet) &&
           ntohl(packet_tcp(packet)->seq) + 1 == flow->late_syn &&
           !engine_status(engine, flow->id)->eligible;
}

/* True if the flow has ended, because what it chose at its first packet holds no more. */
static __rte_noinline bool ends_as_outdated(struct engine *engine, struct flow *flow,
                                            enum side side, const struct packet *packet)
{
    if (!flow_is_running(flow))
        return false;
    /* The review would reach it too late for this packet. */
    if (engine->sweep_left && !flow_revalidate(engine, flow))
        return true;
    /* A datagram proves nothing, so replies follow it to another port only as a new flow's. */
    if (!repeats_syn_in_vain(engine, flow, packet) &&
        !(packet->kind == KIND_UDP && is_from_new_sender(flow, side, packet) &&
          packet_meta(packet->mbuf)->port != flow->sender_port && !flow_is_shared(engine, flow) &&
          !(flow->flags & FLOW_GUARDED << ORIGINAL)))
        return false;
    flow_evict(engine, flow);
    return true;
}

bool flow_yields(struct engine *engine, struct flow *flow, enum side side,
                 const struct packet *packet)
{
    if ((unlikely(engine->sweep_left || flow->flags & (FLOW_VIA_SENDER | FLOW_LATE_SYN)) &&
         ends_as_outdated(engine, flow, side, packet)) ||
        (flow_is_watched(engine, flow) && unanswered_on_packet(engine, flow, side, packet))) {
        packet_meta(packet->mbuf)->flags &= ~META_AT_FLOW;
        return true;
    }
    /* With an identifier of zero, a request's tuple looks like a reply's. */
    if (packet->kind == KIND_ECHO_REQUEST || packet->kind == KIND_ECHO_REPLY)
        return (packet->kind == KIND_ECHO_REPLY) != (side == REPLY);
    if (packet->kind != KIND_TCP || flow->flags & FLOW_PENDING)
        return false;

    bool reopens = packet_is_syn(packet) && flow_state_class(flow->state) == CLASS_CLOSED;

    if (reopens && side == ORIGINAL && !(flow->flags & FLOW_ONE_WAY))
        flow_detach(engine, flow);
    else if (reopens || (side == ORIGINAL && synproxy_supersedes(engine, flow, packet)))
        flow_end(engine, flow);
    else
        return false;
    /* A stub may have sent it here, and now it has to go back to its owner. */
    packet_meta(packet->mbuf)->flags &= ~META_AT_FLOW;
    return true;
}

void flow_guard_at(struct flow *flow, enum side side, unsigned port)
{
    flow->flags |= FLOW_GUARDED << side;
    if (side == REPLY || !(flow->flags & FLOW_GUARDED << REPLY))
        flow->guarded_port = port;
    if (side == ORIGINAL && !(flow->flags & FLOW_VIA_SENDER))
        flow->sender_port = port;
}

void flow_guard(const struct engine *engine, struct flow *flow, enum side side,
                const struct addr *source)
{
    const struct route *route = snapshot_route(engine->snapshot, source);

    flow_guard_at(flow, side, route ? route->port : 0);
}

static bool passes_guard(const struct engine *engine, struct flow *flow, enum side side,
                         const struct packet *packet)
{
    unsigned port = packet_meta(packet->mbuf)->port;

    if (!(flow->flags & FLOW_GUARDED << side) || flow_guarded_port(flow, side) == port)
        return true;
    if (!routes_back(engine, packet, &packet->tuple.src))
        return false;
    if (output_counts_as_hop(packet))
        flow_guard_at(flow, side, port);
    return true;
}

struct addr error_sender(const struct packet *error, const struct tuple *to)
{
    struct addr router = packet_src(error);
    bool source_stays = addr_equal(&error->tuple.src, &to->src);

    return source_stays && addr_is_unicast(&router) && !addr_is_link_local(&router) ? router
                                                                                    : to->src;
}

/* Until the backend has answered, an error from its side can only be about the SYN. */
static uint32_t quoted_seq_shift(const struct engine *engine, const struct flow *flow,
                                 enum side side)
{
    uint32_t shift = tcp_seq_shift(flow, side_other(side));

    return side == REPLY && !(flow->marks[REPLY] & MARK_SYN)
               ? client_address_make_room(engine, flow, TCP_SYN, shift)
               : shift;
}

static bool translate_error(const struct engine *engine, const struct flow *flow, enum side side,
                            struct packet *error, const struct tuple *to)
{
    const struct nat_rule *rule = engine_target(engine, flow->id)->rule;
    struct addr router = packet_src(error), sender = error_sender(error, to);

    /* NAT64 can name IPv4 routers, which lets traceroute show them. */
    if (rule && rule->options.nat64 && error->family == IPV4 && tuple_family(to) == IPV6)
        sender = addr_embed(&rule->options.prefix, &router);
    return packet_rewrite_error(error, to, &sender, quoted_seq_shift(engine, flow, side));
}

/* Whether a translated packet needs an identification that weir has chosen. */
static bool needs_fresh_id(const struct engine *engine, const struct flow *flow,
                           const struct hop *hop, const struct packet *packet)
{
    if (flow_crosses_families(flow) && packet->family == IPV4 && !packet_dont_fragment(packet))
        return true;
    /* NAT64 gives each IPv4 sender an address of its own (RFC 7915). */
    if (flow_crosses_families(flow) && packet->family == IPV6 &&
        engine_target(engine, flow->id)->rule)
        return false;
    /* Senders that come to share an address must not share an identification (RFC 7857). */
    return packet->mbuf->next || packet->size > output_piece_size(engine, hop, packet);
}

static bool translate(struct engine *engine, const struct flow *flow, enum side side,
                      const struct hop *hop, struct packet *packet)
{
    struct tuple other = engine_tuple(engine, flow, side_other(side)), to = tuple_reversed(&other);
    struct packet_meta *meta = packet_meta(packet->mbuf);
    bool source_stays = addr_equal(&to.src, &packet->tuple.src);

    if (packet->kind == KIND_ICMP_ERROR)
        return translate_error(engine, flow, side, packet, &to);
    packet_rewrite(packet, &to);
    if (source_stays || !needs_fresh_id(engine, flow, hop, packet))
        return true;
    meta->fragment_id = output_fresh_id(engine, &to.dst);
    if (packet->family == IPV4)
        packet_set_ipv4_id(packet, meta->fragment_id);
    if (packet->family == IPV4 && flow_crosses_families(flow))
        packet_allow_fragments(packet);
    return true;
}

static bool is_tunnelled(const struct flow *flow, enum side side)
{
    return side == ORIGINAL && flow->flags & FLOW_ONE_WAY && flow->delivery != DELIVERY_DIRECT;
}

static bool encapsulate(struct engine *engine, const struct flow *flow, const struct hop *hop,
                        struct packet *packet)
{
    struct tuple backend = engine_tuple(engine, flow, REPLY);
    const struct addr *own = port_source(engine_port(engine, hop_port(hop)), &backend.src);
    struct packet_meta *meta = packet_meta(packet->mbuf);
    bool gue = flow->delivery == DELIVERY_GUE;

    if (!own || hop->state == HOP_LOOP)
        return false;

    /* A source port for each flow lets routers and the backend's NIC spread them. */
    struct tuple tunnel = {*own, backend.src,
                           htons(0xc000) | (flow->tuples[ORIGINAL].src_port ^
                                            (be16)(flow->tuples[ORIGINAL].src >> 16)),
                           gue ? backend.src_port : 0, IPPROTO_UDP};
    bool whole = packet_dont_fragment(packet) && !packet->mbuf->next &&
                 packet->size + tunnel_overhead(tuple_family(&tunnel), gue) <= hop_mtu(engine, hop);

    meta->fragment_limit = 0;
    meta->fragment_id = whole ? 0 : output_fresh_id(engine, &tunnel.dst);
    packet_encapsulate(packet, &tunnel, whole, meta->fragment_id);
    return true;
}

void flow_deliver(struct engine *engine, struct flow *flow, enum side side, struct hop *hop,
                  struct packet *packet, const char *note)
{
    output_pass(engine, packet, hop);
    if (is_tunnelled(flow, side) && !encapsulate(engine, flow, hop, packet))
        packet_drop(engine, packet->mbuf, DROP_NO_ROUTE);
    else
        output_packet(engine, hop, packet, flow->id, note);
}

/* Handshakes and packets from other workers have missed their fast path, but most can leave by it.
 */
static __rte_always_inline bool emit_by_fastpath(struct engine *engine, const struct flow *flow,
                                                 enum side side, struct hop *hop,
                                                 struct packet *packet, enum family family)
{
    struct datagram_at at = {packet->mbuf, packet->ip, packet->size, family};

    if (flow_crosses_families(flow) || flow->flags & FLOW_ONE_WAY || engine->observer ||
        packet->mbuf->next || (packet->kind != KIND_TCP && packet->kind != KIND_UDP) ||
        packet->payload != datagram_payload(at) || packet_meta(packet->mbuf)->fragment_limit ||
        !output_counts_as_hop(packet) || !fastpath_may_send(engine, at, hop))
        return false;
    output_clamp_syn(engine, packet, hop);
    fastpath_translate(engine, at, flow, side, hop, packet->protocol);
    return true;
}

static void emit(struct engine *engine, struct flow *flow, enum side side, struct hop *hop,
                 struct packet *packet)
{
    if (packet->kind == KIND_TCP && tcp_needs_edit(flow))
        tcp_edit(engine, flow, side, packet);
    if (packet->family == IPV4 ? emit_by_fastpath(engine, flow, side, hop, packet, IPV4)
                               : emit_by_fastpath(engine, flow, side, hop, packet, IPV6))
        return;
    if (flow->flags & FLOW_ONE_WAY || translate(engine, flow, side, hop, packet))
        flow_deliver(engine, flow, side, hop, packet, side == ORIGINAL ? "flow" : "flow, reply");
    else
        packet_drop(engine, packet->mbuf, DROP_UNTRANSLATABLE);
}

/* A segment that would outgrow the other side's MSS or the link goes as several. */
static void emit_in_pieces(struct engine *engine, struct flow *flow, enum side side,
                           struct hop *hop, struct packet *packet)
{
    uint32_t room = tcp_room(engine, flow, side, hop, packet);

    while (packet_tcp_data_size(packet) > room) {
        struct rte_mbuf *mbuf = packet_allocate(engine);
        struct packet rest;

        if (!mbuf) {
            segment_truncate(packet, room);
            break;
        }
        segment_split(packet, room, &rest, mbuf);
        packet_generate(engine, mbuf, packet_meta(packet->mbuf)->port, "rest of a segment");
        *packet_meta(mbuf) = *packet_meta(packet->mbuf);
        emit(engine, flow, side, hop, packet);
        *packet = rest;
    }
    emit(engine, flow, side, hop, packet);
}

void flow_send_segment(struct engine *engine, struct flow *flow, enum side side,
                       const struct segment *segment, const char *note)
{
    struct way way = hop_of_flow(engine, flow, side);
    struct rte_mbuf *mbuf = packet_allocate(engine);
    struct tuple tuple = engine_tuple(engine, flow, side);
    struct packet packet;

    if (!mbuf)
        return;
    packet_build_tcp(&packet, mbuf, &tuple, segment);
    packet_generate(engine, mbuf, way.hop ? hop_port(way.hop) : 0, note);
    if (way.hop)
        emit(engine, flow, side, way.hop, &packet);
    else
        packet_drop(engine, mbuf, way.refusal);
}

static bool fits(struct engine *engine, const struct flow *flow, enum side side,
                 const struct hop *hop, struct packet *packet)
{
    enum family family = flow_family(flow, side_other(side));
    int growth = 0;

    if (is_tunnelled(flow, side))
        growth = (int)tunnel_overhead(family, flow->delivery == DELIVERY_GUE);
    else if (flow->flags & FLOW_ONE_WAY)
        family = packet->family;
    else if (family != packet->family)
        growth = (int)ip_header_size(family) - (int)packet_header_size(packet);
    if (packet->kind == KIND_TCP && flow->flags & FLOW_PROXIED && tcp_may_split(flow, packet))
        return true;
    return output_check_size(engine, packet, hop, family, growth);
}

static void track_datagram(struct engine *engine, struct flow *flow, enum side side)
{
    flow->seen_ms = engine->now_ms;
    if (side == REPLY && flow->state == STATE_UDP_UNANSWERED)
        flow_set_state(engine, flow, STATE_UDP_ANSWERED);
    else if (side == REPLY && flow->state == STATE_ICMP_UNANSWERED)
        flow_set_state(engine, flow, STATE_ICMP_ANSWERED);
}

static enum drop check(const struct engine *engine, struct flow *flow, enum side side,
                       const struct packet *packet)
{
    if (!passes_guard(engine, flow, side, packet))
        return DROP_REVERSE_PATH;
    if (packet->kind == KIND_ICMP_ERROR)
        return flow->state == STATE_TCP_CONNECTING ? DROP_TCP_HANDSHAKE : DROP_NONE;
    if (packet->kind != KIND_TCP)
        return DROP_NONE;
    if (flow->flags & FLOW_DETACHED)
        return DROP_NO_FLOW;
    return tcp_flags_are_sane(packet_tcp(packet)->flags) ? DROP_NONE : DROP_TCP_FLAGS;
}

/* The router that brought the first packet may have failed over. A blind segment moves nothing. */
static __rte_noinline void follow_sender(const struct engine *engine, struct flow *flow,
                                         const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);

    if (packet->kind != KIND_UDP &&
        (packet->kind != KIND_TCP ||
         (tcp->flags & TCP_SYN ? ntohl(tcp->seq) != flow->isn
                               : !tcp_fits(flow, ORIGINAL, ntohl(tcp->seq),
                                           tcp_peer_ack(engine, flow, ORIGINAL, tcp)))))
        return;
    flow->sender = packet_ethernet(packet)->src;
    flow->sender_port = packet_meta(packet->mbuf)->port;
    flow->hops[REPLY] = 0;
}

/* Returns the reason to drop the packet, if that is left to do. */
static enum drop pass(struct engine *engine, struct flow *flow, enum side side,
                      struct packet *packet)
{
    bool tcp = packet->kind == KIND_TCP;

    if (unlikely(is_from_new_sender(flow, side, packet)))
        follow_sender(engine, flow, packet);
    if (tcp && flow->flags & FLOW_PROXIED && synproxy_intercept(engine, flow, side, packet))
        return DROP_NONE;
    /* It would show the client what an earlier one sent from this port. */
    if (packet->kind == KIND_ICMP_ERROR && !tcp_owns_error(flow, side, packet))
        return DROP_TCP_OUT_OF_WINDOW;
    if (packet->kind == KIND_ICMP_ERROR)
        tcp_heed_path_mtu(flow, side, packet);
    /* Whatever becomes of this packet, the next is scheduled anew. */
    if (packet->kind == KIND_UDP && side == ORIGINAL && flow->one_packet)
        flow_detach(engine, flow);

    struct way way = hop_of_flow(engine, flow, side);

    if (!way.hop)
        return way.refusal;
    if ((way.hop->state != HOP_HOST && !output_check_ttl(engine, packet)) ||
        !fits(engine, flow, side, way.hop, packet))
        return DROP_NONE;

    enum drop verdict = tcp ? tcp_track(engine, flow, side, packet) : DROP_NONE;

    if (verdict != DROP_NONE)
        return verdict;
    /* An ICMP error neither refreshes a flow nor ends it (RFC 5508). */
    if (!tcp && packet->kind != KIND_ICMP_ERROR)
        track_datagram(engine, flow, side);
    if (unlikely(flow->lease_state == LEASE_IDLE)) {
        lease_update(engine, flow);
        flow_reschedule(engine, flow);
    }
    engine->accounts[flow->id].traffic[side].packets++;
    engine->accounts[flow->id].traffic[side].bytes += packet->size;
    if (tcp && side == ORIGINAL && flow->flags & FLOW_HEADER_DUE)
        client_address_precede(engine, flow, packet);
    if (tcp && tcp_may_split(flow, packet))
        emit_in_pieces(engine, flow, side, way.hop, packet);
    else
        emit(engine, flow, side, way.hop, packet);
    return DROP_NONE;
}

static enum drop pass_in_cluster(struct engine *engine, struct flow *flow, enum side side,
                                 struct packet *packet)
{
    if (!sync_relearn(engine, flow, side, packet))
        return DROP_NONE;

    enum drop verdict = pass(engine, flow, side, packet);

    sync_notice(engine, flow);
    return verdict;
}

void flow_forward(struct engine *engine, struct flow *flow, enum side side, struct packet *packet)
{
    enum drop verdict = check(engine, flow, side, packet);

    if (verdict == DROP_NONE && flow->flags & FLOW_PENDING)
        flow_setup_hold(engine, flow, packet);
    else if (verdict == DROP_NONE)
        verdict = (engine->session_sync ? pass_in_cluster : pass)(engine, flow, side, packet);
    if (verdict != DROP_NONE)
        packet_drop(engine, packet->mbuf, verdict);
}
