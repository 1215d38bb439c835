/* What comes before a packet is forwarded along its flow: is the flow still the one, and open? */
#include "engine/conntrack/journal_marks.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/forward/unanswered.h"
#include "engine/output/icmp_reset.h"
#include "engine/setup/backend_retry.h"
#include "engine/setup/flow_firewall.h"
#include "engine/setup/flow_ports.h"
#include "engine/setup/flow_setup.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/protect.h"
#include "engine/tcp/recovery.h"
#include "pipeline.h"

static bool is_from_new_sender(const struct flow *flow, enum side side, const struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    return flow->flags & FLOW_VIA_SENDER && side == ORIGINAL && !flow->from_host && !meta->loops &&
           (meta->port != flow->sender_port ||
            !mac_equal(&packet_ethernet(packet)->src, &flow->sender));
}

/* Under direct return weir misses a backend's RST, so a client's SYN may meet the old flow. */
static bool repeats_syn_in_vain(const struct worker_ctx *ctx, const struct flow *flow,
                                const struct packet *packet)
{
    return flow->flags & FLOW_LATE_SYN && flow->flags & FLOW_ONE_WAY && packet_is_syn(packet) &&
           ntohl(packet_tcp(packet)->seq) + 1 == flow->late_syn &&
           !ctx_status(ctx, flow->id)->eligible;
}

/* True if the flow has ended, because what it chose at its first packet holds no more. */
static __rte_noinline bool ends_as_outdated(struct worker_ctx *ctx, struct flow *flow,
                                            enum side side, const struct packet *packet)
{
    if (!flow_is_running(flow))
        return false;
    /* The review would reach it too late for this packet. */
    if (is_reviewing(ctx) && !flow_revalidate(ctx, flow))
        return true;
    /* A datagram proves nothing, so replies follow it to another port only as a new flow's. */
    if (!repeats_syn_in_vain(ctx, flow, packet) &&
        !(packet->kind == KIND_UDP && is_from_new_sender(flow, side, packet) &&
          packet_meta(packet->mbuf)->port != flow->sender_port && !flow_is_synced(ctx, flow) &&
          !(flow->flags & FLOW_RPF << ORIGINAL)))
        return false;
    flow_evict(ctx, flow);
    return true;
}

bool flow_yields(struct worker_ctx *ctx, struct flow *flow, enum side side,
                 const struct packet *packet)
{
    if ((unlikely(is_reviewing(ctx) || flow->flags & (FLOW_VIA_SENDER | FLOW_LATE_SYN)) &&
         ends_as_outdated(ctx, flow, side, packet)) ||
        (flow_is_watched(ctx, flow) && unanswered_on_packet(ctx, flow, side, packet))) {
        packet_meta(packet->mbuf)->flags &= ~META_AT_FLOW;
        return true;
    }
    if (packet->kind != KIND_TCP || flow->flags & FLOW_PENDING)
        return ping_goes_wrong_way(packet->kind, side);

    bool is_syn = packet_is_syn(packet);
    bool reopens = is_syn && flow_state_class(flow->state) == CLASS_CLOSED;

    if (is_syn && side == ORIGINAL && backend_needs_new_flow(ctx, flow))
        flow_cut_short(ctx, flow);
    else if (reopens && side == ORIGINAL && !(flow->flags & FLOW_ONE_WAY))
        flow_detach(ctx, flow);
    else if (reopens || (side == ORIGINAL && synproxy_supersedes(ctx, flow, packet)))
        flow_end(ctx, flow);
    else
        return false;
    /* A stub may have sent it here, and now it has to go back to its owner. */
    packet_meta(packet->mbuf)->flags &= ~META_AT_FLOW;
    return true;
}

/* The router that brought the first packet may have failed over. A blind segment moves nothing. */
static __rte_noinline void follow_sender(struct worker_ctx *ctx, struct flow *flow,
                                         const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);

    if (packet->kind != KIND_UDP &&
        (packet->kind != KIND_TCP ||
         (tcp->flags & TCP_SYN ? ntohl(tcp->seq) != flow->isn
                               : !tcp_fits(flow, ORIGINAL, ntohl(tcp->seq),
                                           tcp_peer_ack(ctx, flow, ORIGINAL, tcp)))))
        return;
    flow_move_sender(flow, packet);
    journal_note_change(ctx, flow);
}

static inline bool is_on_other_port(const struct flow *flow, enum side side,
                                    const struct packet_meta *meta)
{
    return flow->flags & FLOW_RPF << side && flow_rpf_port(flow, side) != meta->port;
}

static __rte_noinline bool is_believed_on(const struct worker_ctx *ctx, const struct flow *flow,
                                          enum side side, unsigned port)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct addr source = flow_source(&ctx->flows, flow, side);

    /* The default route that it has fallen to vouches for nobody. */
    if (flow->hops[side_other(side)] == HOP_BARRED)
        return false;
    return snapshot_routes_back(snapshot, port, &source) ||
           (snapshot->firewall && side == REPLY && !snapshot_is_inside(snapshot, &source) &&
            crosses_uplinks(snapshot, &source, port));
}

enum drop flow_screen(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      const struct packet_meta *meta)
{
    if (unlikely(is_on_other_port(flow, side, meta)) && !meta->loops &&
        !(meta->flags & META_FROM_HOST) && !is_believed_on(ctx, flow, side, meta->port))
        return DROP_REVERSE_PATH;
    return flow->flags & FLOW_DETACHED && flow->protocol == IPPROTO_TCP ? DROP_NO_FLOW : DROP_NONE;
}

static __rte_noinline void count_protected_handshake(const struct worker_ctx *ctx,
                                                     const struct flow *flow,
                                                     const struct packet *packet)
{
    if (packet_is_plain_ack(packet) && ntohl(packet_tcp(packet)->ack) == flow->next[REPLY] &&
        protect_rule_of(ctx, flow))
        protect_count_handshake(ctx, &packet->tuple.dst);
}

/* True if the SYN proxy has taken the segment. */
static bool is_intercepted(struct worker_ctx *ctx, struct flow *flow, enum side side,
                           struct packet *segment)
{
    enum interception interception = synproxy_intercept(ctx, flow, side, segment);

    if (interception == BACKEND_REFUSES) {
        ctx->balance->backends[flow->id].failures++;
        backend_pass_over(ctx, flow, CONNECT_REFUSED);
    }
    return interception != SEGMENT_PASSES;
}

static inline enum drop intercept_or_forward(struct worker_ctx *ctx, struct flow *flow,
                                             enum side side, struct packet *packet)
{
    if (unlikely(flow->flags & FLOW_PROXIED)) {
        if (packet->kind == KIND_TCP && is_intercepted(ctx, flow, side, packet))
            return DROP_NONE;
        if (flow->state == STATE_TCP_CONNECTING)
            return DROP_TCP_HANDSHAKE;
    }
    return unlikely(engine_of(ctx)->stalls.count)
               ? stalls_forward(ctx, &engine_of(ctx)->stalls, flow, side, packet)
               : flow_forward(ctx, flow, side, packet);
}

static inline enum drop pass_to_new_backend(struct worker_ctx *ctx, struct flow *flow,
                                            enum side side, struct packet *packet)
{
    enum flow_state before = flow->state;

    if (backend_watch_takes(ctx, flow, side, packet))
        return DROP_NONE;

    enum drop verdict = intercept_or_forward(ctx, flow, side, packet);

    if (flow->state != before)
        backend_watch_progress(ctx, flow, side);
    return verdict;
}

/* Or a backend that was passed over would go on repeating its SYN-ACK, for longer than the record.
 */
static __rte_noinline void reset_late_backend(struct worker_ctx *ctx, const struct flow *flow,
                                              const struct packet *packet)
{
    if (!(flow->seen[REPLY] & SEEN_SYN))
        answer_out_of_state(ctx, packet, false);
}

/* Returns the reason to drop the packet, if that is left to do. */
static enum drop pass(struct worker_ctx *ctx, struct flow *flow, enum side side,
                      struct packet *packet)
{
    if (unlikely(is_on_other_port(flow, side, packet_meta(packet->mbuf))) &&
        output_counts_as_hop(packet))
        flow_set_rpf_port(flow, side, packet_meta(packet->mbuf)->port);
    if (packet->kind == KIND_TCP && !tcp_flags_are_sane(packet_tcp(packet)->flags))
        return DROP_TCP_FLAGS;
    if (flow->flags & FLOW_PENDING) {
        flow_hold(ctx, flow, packet);
        return DROP_NONE;
    }
    if (flow_recovered(ctx, flow) && packet->kind == KIND_TCP)
        tcp_send_probe(ctx, flow, recovery_relearn(ctx, flow, side, packet), packet);
    if (ctx->session_sync) {
        if (!sync_relearn(ctx, flow, side, packet))
            return DROP_NONE;
        flow_report(ctx, flow, FLOW_EVENT_PACKET);
    }
    if (unlikely(ctx->snapshot->protect_table) && side == ORIGINAL &&
        flow->state == STATE_TCP_SYN_RECEIVED)
        count_protected_handshake(ctx, flow, packet);
    if (unlikely(is_from_new_sender(flow, side, packet)))
        follow_sender(ctx, flow, packet);
    return flow_awaits_backend(ctx, flow) ? pass_to_new_backend(ctx, flow, side, packet)
                                          : intercept_or_forward(ctx, flow, side, packet);
}

void flow_receive(struct worker_ctx *ctx, struct flow *flow, enum side side, struct packet *packet)
{
    enum drop verdict = flow_screen(ctx, flow, side, packet_meta(packet->mbuf));

    if (unlikely(verdict == DROP_NO_FLOW))
        reset_late_backend(ctx, flow, packet);
    if (unlikely(ctx->snapshot->firewall) && verdict == DROP_NONE)
        verdict = firewall_screen(ctx, flow, side, packet);
    if (verdict == DROP_NONE)
        verdict = pass(ctx, flow, side, packet);
    if (verdict != DROP_NONE)
        packet_drop(ctx, packet->mbuf, verdict);
}
