/* Behind the SYN proxy, a backend that refuses or stays silent is passed over for the next. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/core/hold_queue.h"
#include "engine/forward/forward.h"
#include "engine/synproxy/synproxy.h"
#include "steps.h"

/* With tcp_retry_ms(): a silent backend has 1.75 s, and the last one left 7.75 s. */
enum { SYNS_BEFORE_PASSING_OVER = 3, SYNS_MAX = 9 };

/* The scheduler's second choice; after that, the others in turn, so that each is tried once. */
static const struct backend *next_backend(struct worker_ctx *ctx, const struct flow *flow,
                                          const struct service *service)
{
    const struct backend *current = ctx_target(ctx, flow->id)->backend, *next = NULL;
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);
    uint32_t candidates = 0;

    if (!flow->retries || !current)
        return flow->retries < UINT8_MAX ? service_pick(ctx, service, &client, flow->id) : NULL;
    for (uint32_t step = 1; step < service->backend_count && candidates < flow->retries; step++) {
        const struct backend *backend =
            &service->backends[(current - service->backends + step) % service->backend_count];

        if (!ctx_status(ctx, backend->id)->eligible || backend->id == flow->first_backend ||
            service_backend_is_full(ctx, backend) ||
            !service_joins(service, &client.src, &backend->options.endpoint.addr))
            continue;
        next = next ? next : backend;
        candidates++;
    }
    return candidates == flow->retries && flow->retries < UINT8_MAX ? next : NULL;
}

static void take_over_handshake(struct flow *successor, struct flow *flow)
{
    successor->flags |= FLOW_PROXIED | (flow->flags & (FLOW_RPF << ORIGINAL | FLOW_VIA_SENDER));
    successor->rpf_port = flow->sender_port;
    memcpy(successor->next, flow->next, sizeof(flow->next));
    memcpy(successor->acked, flow->acked, sizeof(flow->acked));
    memcpy(successor->ts_last, flow->ts_last, sizeof(flow->ts_last));
    successor->window[ORIGINAL] = flow->window[ORIGINAL];
    successor->mss[ORIGINAL] = flow->mss[ORIGINAL];
    successor->seen[ORIGINAL] = flow->seen[ORIGINAL];
    successor->scales = flow->scales;
    successor->offered_scale = flow->offered_scale;
    successor->isn = flow->isn;
    successor->first_backend = flow->first_backend;
    successor->retries = flow->retries + 1;
    successor->from_host = flow->from_host;
    successor->sender = flow->sender;
    successor->sender_port = flow->sender_port;
    successor->ref = flow->ref;
    successor->ref_kind = flow->ref_kind;
    successor->held = flow->held;
    flow->ref_kind = REF_NONE;
    flow->held = 0;
}

/* A new record, so that the old reply tuple and its stub are given up as any other flow's are. */
static void move_on(struct worker_ctx *ctx, struct flow *flow, const struct service *service,
                    const struct backend *backend)
{
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);

    flow_detach(ctx, flow);

    struct flow *successor =
        backend ? flow_create(ctx, &client, service->id, STATE_TCP_CONNECTING, true) : NULL;

    if (!successor) {
        service_count_refusal(ctx, ctx->accounts[flow->id].parent, DROP_NO_BACKEND);
        hold_drop(ctx, &flow->held, flow->id == ID_NONE ? DROP_FLOW_ENDED : DROP_NO_BACKEND);
        tcp_reset(ctx, flow, ORIGINAL);
        flow_end(ctx, flow);
        return;
    }
    service_count(ctx, service->id, SERVICE_EVENT_BACKEND_RETRY);
    take_over_handshake(successor, flow);
    flow_end(ctx, flow);
    flow_setup_finish(ctx, successor, NULL, service_use_backend(ctx, successor, service, backend));
}

void backend_pass_over(struct worker_ctx *ctx, struct flow *flow)
{
    const struct service *service = synproxy_service(ctx, flow);

    move_on(ctx, flow, service, service ? next_backend(ctx, flow, service) : NULL);
}

void backend_retry(struct worker_ctx *ctx, struct flow *flow)
{
    const struct service *service = synproxy_service(ctx, flow);
    const struct backend *other = service && flow->tries >= SYNS_BEFORE_PASSING_OVER
                                      ? next_backend(ctx, flow, service)
                                      : NULL;

    if (other || flow->tries >= SYNS_MAX || !flow_remaining_ms(ctx, flow)) {
        move_on(ctx, flow, service, other);
        return;
    }
    synproxy_send_syn(ctx, flow);
    flow_reschedule(ctx, flow);
}
