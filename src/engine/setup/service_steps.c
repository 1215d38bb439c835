/* A service's flow asks in turn for its client's rate, then its backend, then its source. */
#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "steps.h"

enum drop dnat_redirect(struct worker_ctx *ctx, struct flow *flow, struct tuple reply, bool hairpin)
{
    if (hairpin && !flow->from_host &&
        snapshot_answers_bypass(ctx->snapshot, &reply.dst, &reply.src))
        reply.dst = ctx_tuple(ctx, flow, ORIGINAL).dst;
    const struct route *route = snapshot_route(ctx->snapshot, &reply.src);

    if (route_leaks_inside(ctx->snapshot, route, &reply.src, flow->sender_port))
        return DROP_NO_ROUTE;
    flow_set_rpf_port(flow, REPLY, route ? route->port : 0);
    return source_choose(ctx, flow, reply);
}

static enum drop return_directly(struct worker_ctx *ctx, struct flow *flow,
                                 const struct service_options *options, struct tuple reply)
{
    flow->flags |= FLOW_ONE_WAY;
    flow->delivery = options->mode == MODE_DSR    ? DELIVERY_DIRECT
                     : options->mode == MODE_IPIP ? DELIVERY_IPIP
                                                  : DELIVERY_GUE;
    reply.src_port = htons(options->gue_port);
    return flow_set_tuple(&ctx->flows, flow, REPLY, &reply) ? DROP_NONE : DROP_NO_ROUTE;
}

static void plan_client_address(struct flow *flow, const struct service_options *options)
{
    if (options->client_address == CLIENT_ADDRESS_NONE || flow->protocol != IPPROTO_TCP)
        return;
    if (options->client_address == CLIENT_ADDRESS_TOA) {
        flow->flags |= FLOW_TOA | FLOW_TOA_DUE;
        flow->toa_kind = options->toa_kind;
    } else {
        flow->flags |= FLOW_HEADER_DUE;
        flow->proxy_version = options->client_address == CLIENT_ADDRESS_PROXY_V1 ? 1 : 2;
    }
}

static __rte_always_inline enum drop use_backend(struct worker_ctx *ctx, struct flow *flow,
                                                 const struct service *service,
                                                 const struct backend *backend,
                                                 const struct tuple *client)
{
    const struct service_options *options = &service->options;
    struct tuple reply = tuple_reversed(client);

    if (!backend)
        return DROP_NO_BACKEND;

    uint16_t port = backend->options.endpoint.port;

    flow_assign(ctx, flow, backend->id, service->id);
    flow->one_packet = unlikely(options->one_packet) && client->protocol == IPPROTO_UDP;
    reply.src = backend->options.endpoint.addr;
    tuple_set_ports(&reply, port ? htons(port) : reply.src_port, reply.dst_port);
    if (options->mode == MODE_DNAT)
        return dnat_redirect(ctx, flow, reply, options->hairpin);
    if (options->mode != MODE_FULLNAT)
        return return_directly(ctx, flow, options, reply);
    if (snapshot_is_inside(ctx->snapshot, &reply.src))
        flow_set_rpf(ctx, flow, REPLY, &reply.src);
    plan_client_address(flow, options);
    if (likely(port_cursor_take(ctx, flow, service->pool, client, &reply)))
        return DROP_NONE;
    return source_choose(ctx, flow, reply);
}

enum drop service_use_backend(struct worker_ctx *ctx, struct flow *flow,
                              const struct service *service, const struct backend *backend)
{
    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);

    return use_backend(ctx, flow, service, backend, &client);
}

static __rte_noinline enum drop ask_owner(struct worker_ctx *ctx, struct flow *flow,
                                          const struct service *service, enum message_kind kind,
                                          const struct tuple *client)
{
    return flow_setup_ask(ctx, flow, client_owner(ctx, service, kind, &client->src),
                          &(struct message){.kind = kind, .id = service->id, .tuple = *client});
}

static __rte_always_inline enum drop choose_backend(struct worker_ctx *ctx, struct flow *flow,
                                                    const struct service *service,
                                                    const struct tuple *client)
{
    if (service->options.persistence.timeout_ms)
        return ask_owner(ctx, flow, service, MESSAGE_PERSIST, client);
    return use_backend(ctx, flow, service, service_pick(ctx, service, client), client);
}

enum drop service_answered(struct worker_ctx *ctx, struct flow *flow, const struct message *answer)
{
    const struct service *service = ctx_target(ctx, flow->id)->service;
    const struct target *chosen = ctx_target(ctx, answer->id);

    if (!service)
        return DROP_FLOW_ENDED;
    if (answer->kind == MESSAGE_RATE)
        return choose_backend(ctx, flow, service, &answer->tuple);
    /* The owner may have seen a snapshot more, or one fewer. */
    return service_use_backend(ctx, flow, service,
                               chosen->service == service && chosen->backend
                                   ? chosen->backend
                                   : service_pick(ctx, service, &answer->tuple));
}

enum drop service_open(struct worker_ctx *ctx, struct flow *flow, const struct service *service,
                       const struct tuple *client)
{
    return service->options.source_rate.rate ? ask_owner(ctx, flow, service, MESSAGE_RATE, client)
                                             : choose_backend(ctx, flow, service, client);
}
