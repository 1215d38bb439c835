/* A routed flow chooses nothing. It only takes its reply tuple, so that replies find it. */
#include "weir/policy/routes.h"

#include "engine/forward/forward.h"
#include "engine/synproxy/protect.h"
#include "flow_ports.h"
#include "steps.h"

/*
 * Without a firewall, a sender behind a default or learned route may be heard on any port, and so
 * may a server behind any gateway. The others are believed only where they are.
 */
static void pin_ports(const struct worker_ctx *ctx, struct flow *flow, const struct route *back,
                      const struct route *out)
{
    if (back && prefix_written_length(&back->to) &&
        (addr_is_unset(&back->via) || !route_is_learned(ctx->snapshot, back)))
        flow_set_rpf_port(flow, ORIGINAL, flow->sender_port);
    if (ctx->snapshot->firewall || addr_is_unset(&out->via))
        flow_set_rpf_port(flow, REPLY, out->port);
}

enum drop route_open(struct worker_ctx *ctx, struct flow *flow, const struct tuple *original,
                     const struct verdict *verdict)
{
    const struct snapshot *snapshot = ctx->snapshot;
    const struct route *back = route_of_answer(snapshot, original, flow->sender_port);

    if (unlikely(back && back->port != flow->sender_port) && snapshot->firewall &&
        tuple_equal(original, &verdict->to) &&
        !routed_replies_may_leave(snapshot, original, flow->sender_port, back))
        return DROP_REVERSE_PATH;
    pin_ports(ctx, flow, back, verdict->route);
    /* Most clients are pinned by now, and to the port that leads to them. */
    if (snapshot->firewall && back &&
        (back->port != flow->sender_port || !(flow->flags & FLOW_RPF << ORIGINAL)) &&
        flow_pin_client(ctx, flow, verdict->firewall_rule, back) != DROP_NONE)
        return DROP_REVERSE_PATH;
    if (verdict->protect && verdict->inbound && flow->state == STATE_TCP_SYN_SENT &&
        !ctx->dry_run) {
        service_count(ctx, verdict->protect->id, SERVICE_EVENT_SYN);
        protect_count_syn(ctx, verdict->protect, protect_slot(ctx, &original->dst), &original->dst);
    }
    return reply_take_only(ctx, flow, (struct tuple[]){tuple_reversed(&verdict->to)});
}
