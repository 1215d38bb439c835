/* What a flow's first packets show of its backend: that it refuses, is silent, or has accepted. */
#include "backend_retry.h"
#include "engine/balance/balance.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/synproxy/synproxy.h"

static bool says_unreachable(const struct packet *error)
{
    enum { NEEDS_FRAGMENTING = 4 };
    const struct icmp_header *icmp = packet_icmp(error);

    return error->family == IPV6
               ? icmp->type == ICMP6_UNREACHABLE
               : icmp->type == ICMP4_UNREACHABLE && icmp->code != NEEDS_FRAGMENTING;
}

/* Takes the refusal, unless the client must hear it because no other backend is left. */
static bool take_refusal(struct worker_ctx *ctx, struct flow *flow, struct packet *refusal,
                         enum connect_failure cause)
{
    ctx->balance->backends[flow->id].failures++;
    backend_report_failure(ctx, flow, cause);
    if (!backend_try_next(ctx, flow, cause, NULL))
        return false;
    packet_consume(ctx, refusal->mbuf, "refused, so another backend is tried");
    return true;
}

/* Linux quotes 520 bytes of a datagram's data, or 1184 over IPv6, which is a whole DNS query. */
static bool quotes_whole_datagram(const struct packet *error, const struct packet *quote)
{
    return !error->mbuf->next && quote->kind == KIND_UDP && !quote->is_fragment &&
           quote->ip + quote->size <= quote->end && !checksum_of(packet_transport_sum(error));
}

/* As the client sent it. It waits in the record that now has the client's tuple. */
static void resend_datagram(struct worker_ctx *ctx, const struct flow *abandoned,
                            const struct packet *quote)
{
    struct tuple client = ctx_tuple(ctx, abandoned, ORIGINAL);
    struct flow *flow = flow_table_find(&ctx->flows, &client).flow;
    struct rte_mbuf *mbuf = flow ? packet_allocate(ctx) : NULL;
    uint32_t size = packet_payload_size(quote);
    struct packet datagram;

    if (!mbuf)
        return;
    packet_build(&datagram, mbuf, &client, size, DEFAULT_TTL);
    memcpy(datagram.payload, quote->payload, size);
    *(struct udp *)datagram.payload =
        (struct udp){client.src_port, client.dst_port, htons(size), 0};
    packet_seal(&datagram);
    packet_ethernet(&datagram)->src = flow->sender;
    packet_generate(ctx, mbuf, flow->sender_port, "a refused datagram");
    flow_hold(ctx, flow, &datagram);
    if (flow_is_running(flow))
        hold_release(ctx, &flow->held);
}

static bool datagrams_may_move(const struct worker_ctx *ctx, const struct flow *flow)
{
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);

    /* Under `one-packet`, a later datagram's flow may have the client's tuple. */
    return !(flow->flags & FLOW_DETACHED && flow_table_find(&ctx->flows, &client).flow) &&
           !flow->from_host && !snapshot_owns(ctx->snapshot, &client.src);
}

/* Silence proves nothing about UDP, but a next hop that does not resolve does. */
static __rte_noinline bool take_datagram(struct worker_ctx *ctx, struct flow *flow,
                                         struct packet *datagram)
{
    const struct hop *hop = hop_of_flow(ctx, flow, ORIGINAL).hop;

    return (!hop || hop->state == HOP_FAILED) && datagrams_may_move(ctx, flow) &&
           backend_try_next(ctx, flow, CONNECT_UNRESOLVED, datagram);
}

static bool take_refused_datagram(struct worker_ctx *ctx, struct flow *flow, struct packet *error)
{
    struct packet quote;

    ctx->balance->backends[flow->id].failures++;
    if (!datagrams_may_move(ctx, flow) || !backend_try_next(ctx, flow, CONNECT_UNREACHABLE, NULL))
        return false;
    if (!packet_quote(error, &quote) && quotes_whole_datagram(error, &quote) &&
        quote.size <= IPV6_MIN_MTU)
        resend_datagram(ctx, flow, &quote);
    packet_consume(ctx, error->mbuf, "refused, so another backend is tried");
    return true;
}

static __rte_noinline bool take_error(struct worker_ctx *ctx, struct flow *flow,
                                      struct packet *error)
{
    if (!says_unreachable(error))
        return false;
    if (flow->protocol != IPPROTO_TCP)
        return take_refused_datagram(ctx, flow, error);
    return !(flow->seen[REPLY] & SEEN_SYN) && tcp_owns_error(flow, REPLY, error) &&
           take_refusal(ctx, flow, error, CONNECT_UNREACHABLE);
}

static __rte_noinline bool take_reset(struct worker_ctx *ctx, struct flow *flow,
                                      struct packet *reset)
{
    const struct tcp *tcp = packet_tcp(reset);

    return tcp->flags & TCP_ACK &&
           serial_between(tcp_peer_ack(ctx, flow, REPLY, tcp), flow->isn + 1,
                          flow->next[ORIGINAL]) &&
           take_refusal(ctx, flow, reset, CONNECT_REFUSED);
}

/*
 * Under direct return a repeat may only mean that the SYN-ACK was lost or is late, and moving would
 * then break the handshake. So it takes two, between which the backend has accepted nobody.
 */
static bool take_one_way_repeat(struct worker_ctx *ctx, struct flow *flow, struct packet *syn)
{
    uint16_t accepted = accounts_accepted(ctx->all_accounts, flow->id);
    bool is_overdue = flow->tries && flow->accepted_then == accepted &&
                      (uint32_t)ctx->now_ms - flow->created_ms >= SILENCE_MS;

    flow->tries = 1;
    flow->accepted_then = accepted;
    return is_overdue && backend_try_next(ctx, flow, CONNECT_SILENT, syn);
}

/* One that comes sooner than any client's timer was duplicated on the way. */
static bool is_repeat(const struct worker_ctx *ctx, const struct flow *flow,
                      const struct packet *syn)
{
    enum { LEAST_RTO_MS = 200 };

    return ntohl(packet_tcp(syn)->seq) == flow->isn &&
           (flow->retries || (uint32_t)ctx->now_ms - flow->created_ms >= LEAST_RTO_MS);
}

static __rte_noinline bool take_syn(struct worker_ctx *ctx, struct flow *flow, struct packet *syn)
{
    if (!(flow->seen[ORIGINAL] & SEEN_SYN)) {
        /* Forwarding would drop it untracked, and no repeat would be known for one. */
        if (!hop_of_flow(ctx, flow, ORIGINAL).hop)
            tcp_track(ctx, flow, ORIGINAL, syn, &(enum tcp_probe){PROBE_NONE});
        return false;
    }
    if (!is_repeat(ctx, flow, syn))
        return false;
    if (!(flow->flags & FLOW_ONE_WAY))
        backend_report_failure(ctx, flow, backend_cause_of_silence(ctx, flow));
    if (!backend_may_change(ctx, flow))
        return false;
    if (flow->flags & FLOW_ONE_WAY)
        return take_one_way_repeat(ctx, flow, syn);
    if (!flow->tries) {
        flow->tries = 1;
        flow_reschedule(ctx, flow);
    }
    return false;
}

bool client_will_repeat_syn(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow->state == STATE_TCP_SYN_SENT && flow_awaits_backend(ctx, flow) &&
           synproxy_service(ctx, flow);
}

bool backend_needs_new_flow(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (!client_will_repeat_syn(ctx, flow) || flow_is_copy(ctx, flow))
        return false;
    /* Under direct return, the backend's answer may be on its way. */
    return !ctx_target(ctx, flow->id)->backend ||
           (flow->imported && ctx_status(ctx, flow->id)->retries && !(flow->flags & FLOW_ONE_WAY));
}

bool backend_watch_takes(struct worker_ctx *ctx, struct flow *flow, enum side side,
                         struct packet *packet)
{
    if (packet->kind == KIND_ICMP_ERROR)
        return side == REPLY && take_error(ctx, flow, packet);
    if (flow->state == STATE_UDP_UNANSWERED)
        return side == ORIGINAL && take_datagram(ctx, flow, packet);
    /* The SYN proxy reads its own handshake's segments. */
    if (flow->state != STATE_TCP_SYN_SENT)
        return false;
    if (side == ORIGINAL)
        return packet_is_syn(packet) && take_syn(ctx, flow, packet);
    return packet_tcp(packet)->flags & TCP_RST && take_reset(ctx, flow, packet);
}

/* Under direct return anyone can forge the ACK, so it proves nothing against the others. */
static __rte_noinline void conclude_retries(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow->displaced) {
        attempts_blame(ctx, flow);
        if (flow->ref_kind == REF_PERSISTENCE)
            persistence_follow(ctx, flow);
    }
    /* After the blame, because this is what makes the control core look. */
    service_count(ctx, ctx->accounts[flow->id].parent, SERVICE_EVENT_RETRY_SUCCEEDED);
    flow->retries = 0;
}

void backend_watch_progress(struct worker_ctx *ctx, struct flow *flow, enum side side)
{
    enum flow_class class = flow_state_class(flow->state);

    if (class != CLASS_CLOSED && (side == REPLY || flow->flags & FLOW_ONE_WAY))
        ctx->balance->backends[flow->id].accepted++;
    if (unlikely(flow->retries) && class == CLASS_ESTABLISHED)
        conclude_retries(ctx, flow);
}
