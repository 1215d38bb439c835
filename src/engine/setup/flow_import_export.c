/* Copies a flow between its record and its portable form, and takes up what it shared again. */
#include "flow_import_export.h"

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "engine/tcp/client_address.h"
#include "steps.h"

static const struct {
    enum flow_flag flag;
    enum trait trait;
} carried_flags[] = {
    {FLOW_IPV6 << ORIGINAL, TRAIT_IPV6_ORIGINAL},
    {FLOW_IPV6 << REPLY, TRAIT_IPV6_REPLY},
    {FLOW_GUARDED << ORIGINAL, TRAIT_GUARDED_ORIGINAL},
    {FLOW_GUARDED << REPLY, TRAIT_GUARDED_REPLY},
    {FLOW_VIA_SENDER, TRAIT_VIA_SENDER},
    {FLOW_ONE_WAY, TRAIT_ONE_WAY},
    {FLOW_SHIFTED, TRAIT_SHIFTED},
    {FLOW_PROXIED, TRAIT_PROXIED},
    {FLOW_UNSCALED_BACKEND, TRAIT_UNSCALED_BACKEND},
    {FLOW_TOA, TRAIT_TOA},
    {FLOW_TOA_DUE, TRAIT_TOA_DUE},
    {FLOW_HEADER_DUE, TRAIT_HEADER_DUE},
};

static uint32_t trait_if(bool condition, enum trait trait)
{
    return condition ? trait : 0;
}

static uint32_t cookie_gap_of(const struct flow *flow)
{
    return client_address_applies(flow) && flow->state != STATE_TCP_CONNECTING ? flow->cookie_gap
                                                                               : 0;
}

static uint32_t traits_of(const struct flow *flow)
{
    uint32_t traits = 0;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        traits |= trait_if(flow->flags & carried_flags[i].flag, carried_flags[i].trait);
    return traits |
           trait_if(flow->state == STATE_UDP_ANSWERED || flow->state == STATE_ICMP_ANSWERED,
                    TRAIT_ANSWERED) |
           trait_if(flow->state == STATE_TCP_CONNECTING, TRAIT_CONNECTING) |
           trait_if(flow->delivery == DELIVERY_IPIP, TRAIT_IPIP) |
           trait_if(flow->delivery == DELIVERY_GUE, TRAIT_GUE) |
           trait_if(flow->proxy_version == 1, TRAIT_PROXY_V1) |
           trait_if(flow->proxy_version == 2, TRAIT_PROXY_V2) |
           trait_if(flow->inbound, TRAIT_INBOUND) | trait_if(flow->from_host, TRAIT_FROM_HOST) |
           trait_if(cookie_gap_of(flow), TRAIT_COOKIE_GAP) |
           trait_if(flow->pool != ID_NONE, TRAIT_TAKES_PORT) |
           trait_if(flow->lease_kind == LEASE_MAPPING, TRAIT_MAPPED) |
           trait_if(flow->lease_kind == LEASE_PERSISTENCE, TRAIT_PERSISTENT);
}

void flow_export(const struct worker_ctx *ctx, const struct flow *flow, struct portable_flow *out)
{
    uint32_t successor_id = ctx_target(ctx, flow->id)->successor_id;

    *out = (struct portable_flow){
        .id = successor_id == ID_NONE ? flow->id : successor_id,
        .sender_port = flow->sender_port,
        .sender = flow->sender,
        .traits = traits_of(flow),
        .age_ms = (uint32_t)ctx->now_ms - flow->created_ms,
        .idle_ms = (uint32_t)ctx->now_ms - flow->seen_ms,
        .isn = flow->isn,
        .cookie_gap = cookie_gap_of(flow),
        .offered_scale = flow->offered_scale,
        .toa_kind = flow->toa_kind,
    };
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        out->tuples[side] = ctx_tuple(ctx, flow, side);
        out->sides[side] = (struct portable_side){
            flow->next[side],     flow->acked[side],      flow->seq_shift[side],
            flow->ts_shift[side], flow->ts_last[side],    flow->window[side],
            flow->mss[side],      flow_scale(flow, side), flow->marks[side]};
    }
}

enum flow_state portable_state(const struct portable_flow *in)
{
    bool answered = in->traits & TRAIT_ANSWERED;

    if (in->tuples[ORIGINAL].protocol == IPPROTO_UDP)
        return answered ? STATE_UDP_ANSWERED : STATE_UDP_UNANSWERED;
    if (in->tuples[ORIGINAL].protocol == IPPROTO_ICMP)
        return answered ? STATE_ICMP_ANSWERED : STATE_ICMP_UNANSWERED;
    if (in->traits & TRAIT_CONNECTING)
        return STATE_TCP_CONNECTING;
    return tcp_state_from_marks(in->sides[ORIGINAL].marks, in->sides[REPLY].marks);
}

static void fill_side(const struct worker_ctx *ctx, struct flow *flow,
                      const struct portable_flow *in, enum side side)
{
    const struct portable_side *from = &in->sides[side];

    flow->next[side] = from->next;
    flow->acked[side] = from->acked;
    flow->seq_shift[side] = from->seq_shift;
    flow->ts_shift[side] = from->ts_shift;
    flow->ts_last[side] = from->ts_last;
    flow->window[side] = from->window;
    flow->mss[side] = from->mss;
    flow->marks[side] = from->marks;
    flow_set_scale(flow, side, from->scale);
    if (in->traits & TRAIT_GUARDED_ORIGINAL << side)
        flow_guard(ctx, flow, side, &in->tuples[side].src);
}

static void fill(const struct worker_ctx *ctx, struct flow *flow, const struct portable_flow *in)
{
    uint32_t traits = in->traits;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        if (traits & carried_flags[i].trait && carried_flags[i].flag >= FLOW_LIVE)
            flow->flags |= carried_flags[i].flag;
    flow->imported = true;
    flow->seen_ms -= in->idle_ms;
    flow->created_ms -= in->age_ms;
    flow->delivery = traits & TRAIT_GUE    ? DELIVERY_GUE
                     : traits & TRAIT_IPIP ? DELIVERY_IPIP
                                           : DELIVERY_DIRECT;
    flow->proxy_version = traits & TRAIT_PROXY_V2 ? 2 : traits & TRAIT_PROXY_V1 ? 1 : 0;
    flow->inbound = !!(traits & TRAIT_INBOUND);
    flow->from_host = !!(traits & TRAIT_FROM_HOST);
    flow->sender = in->sender;
    flow->sender_port = in->sender_port;
    flow->isn = in->isn;
    flow->cookie_gap = in->cookie_gap;
    flow->offered_scale = in->offered_scale;
    flow->toa_kind = in->toa_kind;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        fill_side(ctx, flow, in, side);
}

enum drop flow_import_rejoin(struct worker_ctx *ctx, struct flow *flow,
                             const struct portable_flow *in)
{
    const struct target *target = ctx_target(ctx, in->id);
    const struct nat_rule *rule = target->rule;
    const struct tuple *client = &in->tuples[ORIGINAL];

    if (!flow_set_tuple(&ctx->flows, flow, REPLY, &in->tuples[REPLY]))
        return DROP_NO_ROUTE;
    if (in->traits & TRAIT_TAKES_PORT)
        source_count_port(ctx, flow);
    if (rule)
        return snat_rejoin(ctx, flow, rule);
    if (in->traits & TRAIT_PERSISTENT && target->backend &&
        target->service->options.persistence.timeout_ms)
        return flow_setup_ask(
            ctx, flow, client_owner(ctx, target->service, MESSAGE_PERSIST, &client->src),
            &(struct message){.kind = MESSAGE_PERSIST, .id = in->id, .tuple = *client});
    return reply_keep(ctx, flow);
}

bool portable_has_expired(const struct worker_ctx *ctx, const struct portable_flow *in)
{
    return in->idle_ms >= state_timeout_ms(ctx_target(ctx, in->id)->timeouts, portable_state(in),
                                           in->traits & TRAIT_ONE_WAY);
}

struct flow *flow_import(struct worker_ctx *ctx, const struct portable_flow *in)
{
    const struct target *target = ctx_target(ctx, in->id);
    uint32_t parent = target->backend ? target->service->id : ID_NONE;
    struct flow *flow = flow_create(ctx, &in->tuples[ORIGINAL], parent, portable_state(in),
                                    in->traits & TRAIT_FROM_HOST);

    if (flow) {
        flow_assign(ctx, flow, in->id, parent);
        fill(ctx, flow, in);
    }
    return flow;
}

/* For a flow whose rule has gone by its name: the one that has taken over its host and address. */
static uint32_t succeeding_rule(const struct worker_ctx *ctx, const struct portable_flow *in)
{
    enum side inner = in->traits & TRAIT_INBOUND ? REPLY : ORIGINAL;
    const struct tuple *outside = &in->tuples[side_other(inner)];
    const struct route *route = snapshot_route(ctx->snapshot, &outside->src);
    const struct nat_rule *rule =
        route && in->traits & (TRAIT_MAPPED | TRAIT_TAKES_PORT)
            ? snat_match(ctx->snapshot, &in->tuples[inner], &outside->src, PORT_NONE, route->port)
                  .rule
            : NULL;

    return rule && pool_has(ctx->snapshot, rule->pool, &outside->dst) ? rule->id : ID_NONE;
}

void flow_restore(struct worker_ctx *ctx, const struct portable_flow *in)
{
    struct portable_flow adopted;

    if (unlikely(in->id == ID_NONE)) {
        adopted = *in;
        adopted.id = succeeding_rule(ctx, in);
        in = &adopted;
    }
    if (portable_has_expired(ctx, in) || flow_table_find(&ctx->flows, &in->tuples[ORIGINAL]).flow)
        return;

    struct flow *flow = flow_import(ctx, in);

    if (flow)
        flow_setup_finish(ctx, flow, NULL, flow_import_rejoin(ctx, flow, in));
}
