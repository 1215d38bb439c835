/* Moves a flow on to its next backend, and decides when a silent one has had its time. */
#include "backend_retry.h"

#include "engine/balance/balance.h"
#include "engine/core/hold_queue.h"
#include "engine/core/symptom.h"
#include "engine/forward/forward.h"
#include "engine/synproxy/synproxy.h"
#include "steps.h"

bool backend_may_change(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct service *service = synproxy_service(ctx, flow);

    /* The last two are as for any new flow: another node may be giving out the same ports. */
    if (!service || flow->retries >= service->options.retries || role_is_backup(ctx) ||
        (ctx->copies && !sync_admits(ctx, service->id)))
        return false;
    if (flow->flags & FLOW_PROXIED)
        return true;
    if (!ctx_status(ctx, flow->id)->retries || flow->imported)
        return false;
    /* A peer that has asked for a handshake may be completing it. */
    return flow->protocol != IPPROTO_TCP ||
           (flow->state == STATE_TCP_SYN_SENT && flow->seen[ORIGINAL] & SEEN_SYN &&
            !(flow->flags & (FLOW_LATE_SYN | FLOW_DETACHED)) && !flow_is_synced(ctx, flow));
}

/* A proxied client has proved its address, and under direct return weir sends nothing extra. */
static bool may_afford(struct worker_ctx *ctx, const struct flow *flow)
{
    return flow->flags & (FLOW_PROXIED | FLOW_ONE_WAY) ||
           retry_budget_spend(ctx, ctx->accounts[flow->id].parent);
}

static void take_over(struct flow *successor, const struct flow *flow)
{
    successor->flags |= flow->flags & (FLOW_PROXIED | FLOW_RPF << ORIGINAL | FLOW_VIA_SENDER);
    successor->rpf_port = flow->sender_port;
    memcpy(successor->next, flow->next, sizeof(flow->next));
    memcpy(successor->acked, flow->acked, sizeof(flow->acked));
    memcpy(successor->ts_last, flow->ts_last, sizeof(flow->ts_last));
    successor->window[ORIGINAL] = flow->window[ORIGINAL];
    successor->mss[ORIGINAL] = flow->mss[ORIGINAL];
    successor->seen[ORIGINAL] = flow->seen[ORIGINAL];
    successor->scales = flow->scales;
    successor->syn_scale = flow->syn_scale;
    successor->offered_scale = flow->offered_scale;
    successor->isn = flow->isn;
    successor->retries = flow->retries + 1;
    successor->displaced = !(flow->flags & FLOW_ONE_WAY);
    successor->from_host = flow->from_host;
    successor->sender = flow->sender;
    successor->sender_port = flow->sender_port;
    successor->ref = flow->ref;
    successor->ref_kind = flow->ref_kind;
    successor->held = flow->held;
}

/*
 * Under DNAT a late answer is addressed to the client, and without a flow a rule might route it
 * there. So the record stays for a while, closed, to catch it.
 */
static void abandon(struct worker_ctx *ctx, struct flow *flow, enum connect_failure cause)
{
    flow->ref_kind = REF_NONE;
    flow->held = 0;
    if (cause == CONNECT_REFUSED || flow->protocol != IPPROTO_TCP || flow->flags & FLOW_ONE_WAY ||
        flow->pool != ID_NONE) {
        flow_cut_short(ctx, flow);
        return;
    }
    flow_detach(ctx, flow);
    flow->seen[ORIGINAL] |= SEEN_RESET;
    tcp_update_state(ctx, flow);
}

/* A proxied client believes that it is connected. Any other will try again by itself. */
static void turn_client_away(struct worker_ctx *ctx, struct flow *flow)
{
    service_count_refusal(ctx, ctx->accounts[flow->id].parent, DROP_NO_BACKEND);
    hold_drop(ctx, &flow->held, flow->id == ID_NONE ? DROP_FLOW_ENDED : DROP_NO_BACKEND);
    if (flow->flags & FLOW_PROXIED)
        tcp_reset(ctx, flow, ORIGINAL);
}

/* A new record, so that the old reply tuple and its stub are given up as any other flow's are. */
static void move_on(struct worker_ctx *ctx, struct flow *flow, const struct backend *backend,
                    const struct attempts *attempts)
{
    const struct service *service = synproxy_service(ctx, flow);
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);
    const struct flow before = *flow;

    /* First, since making room for the successor may evict it. */
    abandon(ctx, flow, attempts->causes[attempts->count - 1]);

    struct flow *successor = flow_create(ctx, &client, service->id, before.state, true);

    if (!successor) {
        /* Its reference is given back when the record is reclaimed. */
        flow->ref_kind = before.ref_kind;
        flow->held = before.held;
        turn_client_away(ctx, flow);
        return;
    }
    service_count(ctx, service->id, SERVICE_EVENT_BACKEND_RETRY);
    take_over(successor, &before);
    attempts_keep(ctx, successor, attempts);
    flow_setup_finish(ctx, successor, NULL, service_use_backend(ctx, successor, service, backend));
}

enum connect_failure backend_cause_of_silence(struct worker_ctx *ctx, struct flow *flow)
{
    const struct hop *hop = hop_of_flow(ctx, flow, ORIGINAL).hop;

    return hop && !hop_is_unresolved(hop) ? CONNECT_SILENT : CONNECT_UNRESOLVED;
}

void backend_report_failure(struct worker_ctx *ctx, const struct flow *flow,
                            enum connect_failure cause)
{
    struct egress back = flow_egress(ctx, flow, REPLY);

    /* With no route to the client, the backend's answer is dropped before it is tracked. */
    if (back.kind != EGRESS_ROUTE || back.route)
        symptom_report(
            ctx, cause < CONNECT_SILENT ? SYMPTOM_REFUSAL : SYMPTOM_SILENCE,
            (struct symptom){.tuple = ctx_tuple(ctx, flow, REPLY), .id = flow->id, .cause = cause});
}

bool backend_try_next(struct worker_ctx *ctx, struct flow *flow, enum connect_failure cause,
                      struct packet *resent)
{
    if (!backend_may_change(ctx, flow))
        return false;

    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);
    struct attempts attempts = attempts_with(ctx, flow, cause);
    const struct backend *backend =
        service_pick_again(ctx, synproxy_service(ctx, flow), &client, &attempts);

    if (!backend || !may_afford(ctx, flow))
        return false;
    if (resent)
        flow_hold(ctx, flow, resent);
    /* A refusal has been counted as it came. */
    ctx->balance->backends[flow->id].failures += cause >= CONNECT_SILENT;
    move_on(ctx, flow, backend, &attempts);
    return true;
}

void backend_pass_over(struct worker_ctx *ctx, struct flow *flow, enum connect_failure cause)
{
    backend_report_failure(ctx, flow, cause);
    if (backend_try_next(ctx, flow, cause, NULL))
        return;
    turn_client_away(ctx, flow);
    flow_end(ctx, flow);
}

/*
 * The first try may have been the client's, with a wrong checksum or a TTL that runs out. A backend
 * is at fault only if it has also ignored one of weir's making.
 */
static bool has_had_its_time(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow->tries >= 2 && (uint32_t)ctx->now_ms - flow->created_ms >= SILENCE_MS;
}

void backend_on_timer(struct worker_ctx *ctx, struct flow *flow)
{
    bool is_overdue = has_had_its_time(ctx, flow), is_proxied = flow->flags & FLOW_PROXIED;

    if (is_proxied && (flow->tries >= SYN_TRIES_MAX || !flow_remaining_ms(ctx, flow))) {
        backend_pass_over(ctx, flow, backend_cause_of_silence(ctx, flow));
    } else if (is_overdue &&
               backend_try_next(ctx, flow, backend_cause_of_silence(ctx, flow), NULL)) {
        return;
    } else if (is_proxied) {
        if (flow->tries > 1)
            backend_report_failure(ctx, flow, backend_cause_of_silence(ctx, flow));
        synproxy_send_syn(ctx, flow);
        flow_reschedule(ctx, flow);
    } else if (!is_overdue && backend_may_change(ctx, flow) && may_afford(ctx, flow)) {
        tcp_repeat_syn(ctx, flow);
    } else {
        /* The backend has as long as the client waits. */
        flow->tries = SYN_TRIES_MAX;
        flow_reschedule(ctx, flow);
    }
}
