/* A flow's first step, what follows each answer, and its opening or refusal. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/conntrack/retired.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/handoff/dry_run.h"
#include "engine/output/icmp_reset.h"
#include "engine/synproxy/synproxy.h"
#include "flow_firewall.h"
#include "steps.h"

enum drop flow_setup_refusal(const struct worker_ctx *ctx, const struct classify_key *key,
                             const struct verdict *verdict)
{
    const struct service *service = verdict->service;

    if (service && at_connection_limit(ctx, service->id, service->options.max_connections))
        return DROP_CONNECTION_LIMIT;
    if (!key->from_host && !key->looped && snapshot_owns(ctx->snapshot, &key->tuple->src))
        return DROP_BAD_ADDRESS;
    /* A request with identifier zero is here even if its tuple is another ping's reply. */
    if (key->kind == KIND_ECHO_REQUEST && flow_table_find(&ctx->flows, key->tuple).flow)
        return DROP_TUPLE_IN_USE;
    /* The master may be giving out the same ports. */
    if (role_is_backup(ctx) && !(key->from_host && verdict->action == ACTION_TRACK))
        return DROP_NOT_MASTER;
    return ctx->copies && !key->from_host && !sync_admits(ctx, verdict_id(verdict))
               ? DROP_NOT_IN_SYNC
               : DROP_NONE;
}

enum drop flow_setup_begin(struct worker_ctx *ctx, struct flow *flow,
                           const struct classify_key *key, const struct verdict *verdict)
{
    flow->from_host = key->from_host;
    flow->sender_port = key->port;
    if ((verdict->rule || snapshot_is_inside(ctx->snapshot, &key->tuple->src)) && !key->from_host &&
        !key->looped)
        flow_set_rpf_port(flow, ORIGINAL, key->port);
    if (verdict->to_sender && !key->looped)
        flow->flags |= FLOW_VIA_SENDER;
    if (verdict->action == ACTION_SERVICE)
        return service_open(ctx, flow, verdict->service, key->tuple);
    if (verdict->action == ACTION_SNAT)
        return snat_open(ctx, flow, verdict->rule);
    if (verdict->action == ACTION_POOL)
        return snat_open_inbound(ctx, flow);
    if (verdict->action == ACTION_ROUTE)
        return route_open(ctx, flow, key->tuple, verdict);
    return verdict->action == ACTION_TRACK
               ? source_choose(ctx, flow, tuple_reversed(&verdict->to))
               : dnat_redirect(ctx, flow, tuple_reversed(&verdict->to), true);
}

enum drop flow_setup_resume(struct worker_ctx *ctx, struct flow *flow, const struct message *answer)
{
    if (answer->kind == MESSAGE_CLAIM || answer->kind == MESSAGE_EVICT)
        return reply_answered(ctx, flow, answer);
    if (answer->kind != MESSAGE_RATE && answer->kind != MESSAGE_PERSIST)
        return snat_answered(ctx, flow, answer);
    if (answer->verdict != DROP_NONE && !flow->imported)
        return answer->verdict;
    if (answer->ref_kind) {
        flow->ref_kind = answer->ref_kind;
        flow->ref = answer->ref;
    }
    return flow->imported ? reply_keep(ctx, flow) : service_answered(ctx, flow, answer);
}

enum drop flow_setup_ask(struct worker_ctx *ctx, struct flow *flow, unsigned worker,
                         struct message *request)
{
    request->flow = flow_number(&ctx->flows, flow);
    if (worker == ctx->worker) {
        flow_setup_serve(ctx, worker, request);
        return flow_setup_resume(ctx, flow, request);
    }
    if (unlikely(ctx->dry_run))
        *ctx->dry_run = (struct dry_run){*request, .worker = worker};
    else if (!message_request(ctx, worker, request))
        return DROP_HANDOFF_FULL;
    return FLOW_SETUP_WAITS;
}

/* RFC 6888 has a carrier's NAT say so when it has no port for a host. */
static bool is_refused_by_carrier(const struct worker_ctx *ctx, const struct flow *flow,
                                  enum drop reason)
{
    const struct nat_rule *rule = ctx_target(ctx, flow->id)->rule;

    return rule && rule->pool->blocks && !flow->inbound &&
           (reason == DROP_PORTS_EXHAUSTED || reason == DROP_HOST_LIMIT ||
            reason == DROP_NAT_LOG_FULL);
}

static void refuse(struct worker_ctx *ctx, struct flow *flow, struct packet *packet,
                   enum drop reason)
{
    struct packet first;

    if (!packet && flow->held) {
        packet_parse(&first, hold_take(ctx, &flow->held), UINT32_MAX);
        packet = &first;
    }
    service_count_refusal(ctx, flow->id, reason);

    /* A proxied client believes that it is connected. */
    if (flow->flags & FLOW_PROXIED && !flow->imported)
        tcp_reset(ctx, flow, ORIGINAL);
    else if (packet && reason == DROP_NO_BACKEND)
        answer_refuse(ctx, packet, flow->flags & FLOW_VIA_SENDER);
    else if (packet && is_refused_by_carrier(ctx, flow, reason))
        icmp_send_error(ctx, packet, ICMP_ERROR_HOST, 0);
    if (packet)
        packet_drop(ctx, packet->mbuf, reason);
    hold_drop(ctx, &flow->held, reason);
    flow_end(ctx, flow);
}

/* For a flow that has come from another backend. Under direct return the client's own follows. */
static void resend_syn(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow->protocol != IPPROTO_TCP || flow->flags & FLOW_ONE_WAY)
        return;
    tcp_offset_for_reuse(ctx, flow);
    tcp_repeat_syn(ctx, flow);
}

bool flow_setup_finish(struct worker_ctx *ctx, struct flow *flow, struct packet *packet,
                       enum drop verdict)
{
    verdict = firewall_after_steps(ctx, flow, verdict);
    if (verdict == FLOW_SETUP_WAITS && packet)
        flow_hold(ctx, flow, packet);
    else if (verdict > DROP_NONE)
        refuse(ctx, flow, packet, verdict);
    if (verdict != DROP_NONE)
        return false;
    flow_start(ctx, flow);
    if (unlikely(flow->imported || flow->recheck))
        retired_review(ctx, flow);
    if (flow->state == STATE_TCP_CONNECTING)
        synproxy_connect(ctx, flow);
    else if (unlikely(flow->retries))
        resend_syn(ctx, flow);
    if (flow->held)
        hold_release(ctx, &flow->held);
    return true;
}
