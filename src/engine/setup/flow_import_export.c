/* Copies a flow between its record and its wire form, and takes up what it shared again. */
#include "flow_import_export.h"

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/core/copies.h"
#include "engine/forward/forward.h"
#include "engine/tcp/client_address.h"
#include "engine/tcp/recovery.h"
#include "steps.h"

static const struct {
    enum flow_flag flag;
    enum wire_flag wire;
} carried_flags[] = {
    {FLOW_IPV6 << ORIGINAL, WIRE_IPV6_ORIGINAL},
    {FLOW_IPV6 << REPLY, WIRE_IPV6_REPLY},
    {FLOW_RPF << ORIGINAL, WIRE_RPF_ORIGINAL},
    {FLOW_RPF << REPLY, WIRE_RPF_REPLY},
    {FLOW_VIA_SENDER, WIRE_VIA_SENDER},
    {FLOW_ONE_WAY, WIRE_ONE_WAY},
    {FLOW_SEQADJ, WIRE_SEQADJ},
    {FLOW_PROXIED, WIRE_PROXIED},
    {FLOW_UNSCALED_BACKEND, WIRE_UNSCALED_BACKEND},
    {FLOW_TOA, WIRE_TOA},
    {FLOW_TOA_DUE, WIRE_TOA_DUE},
    {FLOW_HEADER_DUE, WIRE_HEADER_DUE},
};

static uint32_t flag_if(bool condition, enum wire_flag flag)
{
    return condition ? flag : 0;
}

static uint32_t cookie_gap_of(const struct flow *flow)
{
    return client_address_applies(flow) ? flow->cookie_gap : 0;
}

static uint32_t wire_flags_of(const struct flow *flow)
{
    uint32_t flags = 0;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        flags |= flag_if(flow->flags & carried_flags[i].flag, carried_flags[i].wire);
    return flags |
           flag_if(flow->state == STATE_UDP_ANSWERED || flow->state == STATE_ICMP_ANSWERED,
                   WIRE_ANSWERED) |
           flag_if(flow->state == STATE_TCP_CONNECTING, WIRE_CONNECTING) |
           flag_if(flow->delivery == DELIVERY_IPIP, WIRE_IPIP) |
           flag_if(flow->delivery == DELIVERY_GUE, WIRE_GUE) |
           flag_if(flow->proxy_version == 1, WIRE_PROXY_V1) |
           flag_if(flow->proxy_version == 2, WIRE_PROXY_V2) | flag_if(flow->inbound, WIRE_INBOUND) |
           flag_if(flow->from_host, WIRE_FROM_HOST) |
           flag_if(cookie_gap_of(flow), WIRE_COOKIE_GAP) |
           flag_if(flow->pool != ID_NONE, WIRE_TAKES_PORT) |
           flag_if(tuple_is_portless(&(struct tuple){.protocol = flow->protocol}), WIRE_PORTLESS) |
           flag_if(flow->ref_kind == REF_MAPPING, WIRE_MAPPED) |
           flag_if(flow->ref_kind == REF_MAPPING && flow->nat.in_block, WIRE_IN_BLOCK) |
           flag_if(flow->ref_kind == REF_PERSISTENCE, WIRE_PERSISTENT);
}

/* Only at first: a later copy of this flow must not undo the client's next move. */
static bool moves_client(const struct worker_ctx *ctx, const struct flow *flow)
{
    enum { NEWS_MS = 10000 };

    return flow->ref_kind == REF_PERSISTENCE && flow->displaced &&
           (uint32_t)ctx->now_ms - flow->created_ms < NEWS_MS;
}

void flow_export(const struct worker_ctx *ctx, const struct flow *flow, struct wire_flow *out)
{
    uint32_t successor_id = ctx_target(ctx, flow->id)->successor_id;
    bool needs_arrival = (snapshot_has_routed_flows(ctx->snapshot) || ctx->snapshot->routes_vary) &&
                         !flow->from_host && !(flow->flags & FLOW_VIA_SENDER);

    *out = (struct wire_flow){
        .id = successor_id == ID_NONE ? flow->id : successor_id,
        .sender_port = flow->sender_port,
        .sender = flow->sender,
        .flags = wire_flags_of(flow) | recovery_export(ctx, flow) |
                 flag_if(needs_arrival, WIRE_ARRIVAL) |
                 flag_if(moves_client(ctx, flow), WIRE_MOVES_CLIENT),
        .age_ms = (uint32_t)ctx->now_ms - flow->created_ms,
        .idle_ms = flow_idle_ms(ctx, flow),
        .isn = flow->isn,
        .cookie_gap = cookie_gap_of(flow),
        .offered_scale = flow->offered_scale,
        .toa_kind = flow->toa_kind,
    };
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        out->tuples[side] = ctx_tuple(ctx, flow, side);
        out->sides[side] = (struct wire_side){
            flow->next[side],      flow->acked[side],      flow->seq_offset[side],
            flow->ts_offset[side], flow->ts_last[side],    flow->window[side],
            flow->mss[side],       flow_scale(flow, side), flow->seen[side]};
    }
}

enum flow_state wire_state(const struct wire_flow *in)
{
    bool answered = in->flags & WIRE_ANSWERED;

    if (in->tuples[ORIGINAL].protocol == IPPROTO_ICMP)
        return answered ? STATE_ICMP_ANSWERED : STATE_ICMP_UNANSWERED;
    if (in->tuples[ORIGINAL].protocol != IPPROTO_TCP)
        return answered ? STATE_UDP_ANSWERED : STATE_UDP_UNANSWERED;
    if (in->flags & WIRE_CONNECTING)
        return STATE_TCP_CONNECTING;
    return tcp_state_from_seen(in->sides[ORIGINAL].seen, in->sides[REPLY].seen);
}

static void fill_side(const struct worker_ctx *ctx, struct flow *flow, const struct wire_flow *in,
                      enum side side)
{
    const struct wire_side *from = &in->sides[side];

    flow->next[side] = from->next;
    flow->acked[side] = from->acked;
    flow->seq_offset[side] = from->seq_offset;
    flow->ts_offset[side] = from->ts_offset;
    flow->ts_last[side] = from->ts_last;
    flow->window[side] = from->window;
    flow->mss[side] = from->mss;
    flow->seen[side] = from->seen;
    flow_set_scale(flow, side, from->scale);
    if (in->flags & WIRE_RPF_ORIGINAL << side)
        flow_set_rpf(ctx, flow, side, &in->tuples[side].src);
}

/* The firewall and routes ask where a flow came in. If that was not stored, where its client is. */
static void fill_arrival(const struct worker_ctx *ctx, struct flow *flow,
                         const struct wire_flow *in)
{
    if (in->flags & WIRE_ARRIVAL && in->flags & WIRE_RPF_ORIGINAL)
        flow_set_rpf_port(flow, ORIGINAL, in->sender_port);
    if (in->flags & (WIRE_ARRIVAL | WIRE_RPF_ORIGINAL | WIRE_FROM_HOST | WIRE_VIA_SENDER))
        return;

    const struct route *route = snapshot_route(ctx->snapshot, &in->tuples[ORIGINAL].src);

    flow->sender_port = route ? route->port : 0;
}

static void fill(const struct worker_ctx *ctx, struct flow *flow, const struct wire_flow *in)
{
    uint32_t flags = in->flags;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        if (flags & carried_flags[i].wire && carried_flags[i].flag >= FLOW_LIVE)
            flow->flags |= carried_flags[i].flag;
    flow->imported = true;
    flow->seen_ms -= in->idle_ms;
    flow->created_ms -= in->age_ms;
    flow->delivery = flags & WIRE_GUE    ? DELIVERY_GUE
                     : flags & WIRE_IPIP ? DELIVERY_IPIP
                                         : DELIVERY_DIRECT;
    flow->proxy_version = flags & WIRE_PROXY_V2 ? 2 : flags & WIRE_PROXY_V1 ? 1 : 0;
    flow->inbound = !!(flags & WIRE_INBOUND);
    flow->from_host = !!(flags & WIRE_FROM_HOST);
    flow->sender = in->sender;
    flow->sender_port = in->sender_port;
    flow->isn = in->isn;
    flow->cookie_gap = in->cookie_gap;
    flow->offered_scale = in->offered_scale;
    flow->toa_kind = in->toa_kind;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        fill_side(ctx, flow, in, side);
    fill_arrival(ctx, flow, in);
}

enum drop flow_import_rejoin(struct worker_ctx *ctx, struct flow *flow, const struct wire_flow *in)
{
    const struct target *target = ctx_target(ctx, in->id);
    const struct tuple *client = &in->tuples[ORIGINAL];

    if (!flow_set_tuple(&ctx->flows, flow, REPLY, &in->tuples[REPLY]))
        return DROP_NO_ROUTE;
    if (in->flags & WIRE_TAKES_PORT)
        source_count_port(ctx, flow);
    if (target->translates_source) {
        flow->nat.in_block = !!(in->flags & WIRE_IN_BLOCK);
        return snat_rejoin(ctx, flow);
    }
    if (in->flags & WIRE_PERSISTENT && target->backend &&
        target->service->options.persistence.timeout_ms)
        return flow_setup_ask(ctx, flow,
                              client_owner(ctx, target->service, MESSAGE_PERSIST, &client->src),
                              &(struct message){.kind = MESSAGE_PERSIST,
                                                .id = in->id,
                                                .tuple = *client,
                                                .displaced = !!(in->flags & WIRE_MOVES_CLIENT)});
    return reply_keep(ctx, flow);
}

bool wire_has_expired(const struct worker_ctx *ctx, const struct wire_flow *in)
{
    const struct tuple *first = &in->tuples[ORIGINAL];

    return in->idle_ms >=
           state_timeout_ms(ctx_target(ctx, in->id)->timeouts, wire_state(in),
                            in->flags & WIRE_ONE_WAY,
                            in->flags & WIRE_INBOUND ? first->src_port : first->dst_port);
}

struct flow *flow_import(struct worker_ctx *ctx, const struct wire_flow *in)
{
    uint32_t parent = ctx_target(ctx, in->id)->parent_id;
    struct flow *flow =
        flow_create(ctx, &in->tuples[ORIGINAL], parent, wire_state(in), in->flags & WIRE_FROM_HOST);

    if (flow) {
        flow_assign(ctx, flow, in->id, parent);
        fill(ctx, flow, in);
        recovery_import(ctx, flow, in->flags);
    }
    return flow;
}

/* For a flow that names no owner. */
static uint32_t succeeding_rule(const struct worker_ctx *ctx, const struct wire_flow *in)
{
    enum side inner = in->flags & WIRE_INBOUND ? REPLY : ORIGINAL;
    const struct nat_rule *rule =
        in->flags & (WIRE_MAPPED | WIRE_TAKES_PORT)
            ? snat_succeeding_rule(ctx, &in->tuples[inner], &in->tuples[side_other(inner)])
            : NULL;

    return rule ? rule->id : ID_NONE;
}

void flow_restore(struct worker_ctx *ctx, const struct wire_flow *in,
                  const struct copy_origin *origin)
{
    struct wire_flow adopted;

    if (unlikely(in->id == ID_NONE)) {
        adopted = *in;
        adopted.id = succeeding_rule(ctx, in);
        in = &adopted;
    }
    if (wire_has_expired(ctx, in) || flow_table_find(&ctx->flows, &in->tuples[ORIGINAL]).flow)
        return;

    struct flow *flow = flow_import(ctx, in);

    if (!flow)
        return;
    if (origin)
        *sync_state_of(ctx, flow) = (struct sync_state){
            .known_ms = flow->seen_ms,
            .owner = origin->owner,
            .phase = PHASE_UNHEARD,
            .synced = true,
            .unsynced = origin->unsynced != 0,
            .stale = 1 << ORIGINAL | 1 << REPLY,
        };
    /* Even after a clean stop, another node may have given its port away. */
    if (ctx->copies && flow->protocol != IPPROTO_TCP) {
        recovery_import(ctx, flow, WIRE_STALE);
        sync_state_of(ctx, flow)->suspect = true;
    }
    flow_setup_finish(ctx, flow, NULL, flow_import_rejoin(ctx, flow, in));
}
