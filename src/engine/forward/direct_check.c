/* Sends a check to its backend as direct return sends a client's packets, and lets replies in. */
#include "direct_check.h"

#include "weir/policy/direct_checks.h"

#include "engine/core/packet_count.h"
#include "engine/output/output.h"
#include "forward.h"

static bool listens_at(const struct snapshot *snapshot, const struct service *service,
                       const struct addr *addr)
{
    const struct address_entry *entry = snapshot_address(snapshot, addr);

    for (uint32_t i = 0; entry && i < entry->listener_count; i++)
        if (entry->listeners[i].service == service)
            return true;
    return false;
}

/* `sent` is the tuple as the host sends it. */
static bool is_of_check(const struct worker_ctx *ctx, union direct_check check,
                        const struct tuple *sent)
{
    if (check.protocol != sent->protocol || check.service_port != ntohs(sent->dst_port) ||
        check.backend >= ctx->snapshot->target_count || !ctx_target(ctx, check.backend)->backend)
        return false;

    const struct address_entry *own = snapshot_address(ctx->snapshot, &sent->src);

    return own && own->port == check.port && ctx_port(ctx, check.port)->has_host &&
           listens_at(ctx->snapshot, ctx_target(ctx, check.backend)->service, &sent->dst);
}

static enum drop send_to_backend(struct worker_ctx *ctx, const struct target *target,
                                 struct packet *packet)
{
    const struct service_options *options = &target->service->options;
    const struct addr *backend = &target->backend->options.endpoint.addr;
    const struct route *route = snapshot_route(ctx->snapshot, backend);
    bool tunnelled = options->mode != MODE_DSR, gue = options->mode == MODE_GUE;

    /* A router would send the packet straight back to the service's address. */
    if (route && !tunnelled && !addr_is_unset(&route->via))
        return DROP_NO_ROUTE;

    struct nexthop_result via = hop_by_route(ctx, route, backend);

    if (!via.hop)
        return via.refusal;

    const struct addr *own = port_source(ctx_port(ctx, hop_port(via.hop)), backend);
    enum family family = tunnelled ? addr_family(backend) : packet->family;

    if (tunnelled && !own)
        return DROP_NO_ROUTE;
    if (!output_check_size(ctx, packet, via.hop, family,
                           tunnelled ? (int)tunnel_overhead(family, gue) : 0))
        return DROP_NONE;
    output_pass(ctx, packet, via.hop);
    if (tunnelled)
        tunnel_enter(ctx, via.hop, packet,
                     &(struct tuple){*own, *backend, htons(0xc000) | packet->tuple.src_port,
                                     gue ? htons(options->gue_port) : 0, IPPROTO_UDP});
    output_packet(ctx, via.hop, packet, ID_NONE, "health check");
    return DROP_NONE;
}

bool direct_check_match(struct worker_ctx *ctx, struct packet *packet)
{
    bool from_host = packet_meta(packet->mbuf)->flags & META_FROM_HOST;
    struct tuple sent = from_host ? packet->tuple : tuple_reversed(&packet->tuple);
    union direct_check check =
        direct_check_at(&ctx->snapshot->direct_checks->by_source_port[ntohs(sent.src_port)]);

    if (!check.word || !packet->trackable || packet_meta(packet->mbuf)->loops ||
        !is_of_check(ctx, check, &sent))
        return false;
    if (from_host) {
        enum drop refusal = send_to_backend(ctx, ctx_target(ctx, check.backend), packet);

        if (refusal != DROP_NONE)
            packet_drop(ctx, packet->mbuf, refusal);
        return true;
    }

    struct hop *host = hop_to_host(ctx, check.port);

    if (output_check_size(ctx, packet, host, packet->family, 0))
        output_packet(ctx, host, packet, ID_NONE, "health check");
    return true;
}
