/* Choosing a backend, the limits on connections, and counting why a service refused. */
#include "weir/policy/schedule.h"

#include "balance.h"
#include "engine/handoff/dry_run.h"

void service_count_refusal(struct worker_ctx *ctx, uint32_t id, enum drop reason)
{
    static const struct {
        enum drop reason;
        enum service_event event;
    } counted[] = {
        {DROP_NOT_ALLOWED, SERVICE_EVENT_NOT_ALLOWED},
        {DROP_DENIED, SERVICE_EVENT_DENIED},
        {DROP_CONNECTION_LIMIT, SERVICE_EVENT_CONNECTION_LIMIT},
        {DROP_SOURCE_RATE, SERVICE_EVENT_SOURCE_RATE},
        {DROP_NO_BACKEND, SERVICE_EVENT_NO_BACKEND},
        {DROP_BAD_COOKIE, SERVICE_EVENT_COOKIE_REJECTED},
    };
    const struct service *service = ctx_target(ctx, id)->service;

    for (size_t i = 0; service && i < RTE_DIM(counted); i++)
        if (counted[i].reason == reason)
            service_count(ctx, service->id, counted[i].event);
}

static inline struct schedule_request
request_for(struct worker_ctx *ctx, const struct service *service, const struct tuple *client)
{
    return (struct schedule_request){.schedule = ctx->snapshot->schedules[service->id],
                                     .statuses = ctx->snapshot->statuses,
                                     .client = client,
                                     .accounts = ctx->all_accounts,
                                     .cursor = account_cursor(ctx, service->id),
                                     .worker = ctx->worker,
                                     .now_ms = ctx->now_ms};
}

const struct backend *service_pick(struct worker_ctx *ctx, const struct service *service,
                                   const struct tuple *client)
{
    struct schedule_request request = request_for(ctx, service, client);

    return schedule_pick(service, &request);
}

const struct backend *service_pick_again(struct worker_ctx *ctx, const struct service *service,
                                         const struct tuple *client, const struct attempts *failed)
{
    struct schedule_request request = request_for(ctx, service, client);

    request.tried = failed->backends;
    request.tried_count = failed->count;
    return schedule_pick_again(service, &request);
}
