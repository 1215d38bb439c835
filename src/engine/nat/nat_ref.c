/* When a flow counts as idle, and when it gives up its port. */
#include "nat_ref.h"

#include "engine/balance/balance.h"
#include "engine/core/copies.h"
#include "engine/neighbor/nexthop.h"
#include "mapping.h"
#include "port_search.h"
#include "quota.h"

enum {
    /* Longer than a backend takes to answer. */
    SERVICE_IDLE_MS = 5000,
    HALF_OPEN_IDLE_MS = 30000,
    /* The least that RFC 4787 lets a mapping last, but for well-known ports. */
    DATAGRAM_IDLE_MS = 120000,
    DNS_PORT = 53,
    NTP_PORT = 123,
};

/* An exchange with DNS or NTP is one question and its answer. */
uint32_t datagram_patience_ms(const struct flow *flow)
{
    be16 port = flow_service_port(flow);

    return flow->protocol == IPPROTO_UDP && (port == htons(DNS_PORT) || port == htons(NTP_PORT))
               ? QUERY_IDLE_MS
               : DATAGRAM_IDLE_MS;
}

/* After so long without a packet, a flow that is not an established connection counts as idle. */
static uint32_t patience_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (!ctx_target(ctx, flow->id)->translates_source)
        return SERVICE_IDLE_MS;
    if (flow->protocol == IPPROTO_TCP)
        return HALF_OPEN_IDLE_MS;
    return datagram_patience_ms(flow);
}

enum ref_state nat_ref_state_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (flow_state_class(flow->state) == CLASS_CLOSED)
        return REF_CLOSED;
    if (flow->ref_kind == REF_HOST)
        return REF_OPEN;
    if (flow_is_established_tcp(flow))
        return REF_ESTABLISHED;
    return flow_surely_idle_ms(ctx, flow) >= patience_ms(ctx, flow) ? REF_IDLE : REF_OPEN;
}

void nat_ref_serve(struct worker_ctx *ctx, const struct message *notice)
{
    if (notice->ref_kind == REF_PERSISTENCE)
        persistence_release(ctx, notice);
    else if (notice->ref_kind == REF_HOST)
        quota_serve_change(ctx, notice);
    else
        mapping_serve_change(ctx, notice);
}

static bool tell(struct worker_ctx *ctx, const struct flow *flow, enum ref_state before,
                 enum ref_state after, bool permitted)
{
    struct message notice = {.kind = MESSAGE_REF,
                             .ref_kind = flow->ref_kind,
                             .id = flow->id,
                             .ref = flow->ref,
                             .tuple = flow->ref_kind == REF_HOST ? flow_inside(ctx, flow)
                                                                 : flow_outside(ctx, flow),
                             .generation = flow->nat.generation,
                             .before = before,
                             .after = after,
                             .permitted = permitted};

    if (ctx->dry_run)
        return true;
    if (flow->ref.worker != ctx->worker)
        return message_notify(ctx, flow->ref.worker, &notice);
    nat_ref_serve(ctx, &notice);
    return true;
}

void nat_ref_update(struct worker_ctx *ctx, struct flow *flow)
{
    enum ref_state state = nat_ref_state_of(ctx, flow);

    if (state == flow->ref_state || !tell(ctx, flow, flow->ref_state, state, false))
        return;
    flow->ref_state = state;
    /* Without a hop its next packet takes the slow path, which tells the owner again. */
    if (state == REF_IDLE)
        flow_forget_hops(flow);
}

uint32_t nat_ref_wait_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (flow->ref_state != REF_OPEN || flow_is_established_tcp(flow))
        return UINT32_MAX;

    uint32_t patience = patience_ms(ctx, flow), idle = flow_surely_idle_ms(ctx, flow);

    return idle < patience ? patience - idle : patience;
}

void nat_ref_count_late(struct worker_ctx *ctx, struct flow *flow)
{
    struct tuple outside = flow_outside(ctx, flow);

    flow->ref_kind = REF_HOST;
    flow->nat.generation = host_length(ctx_target(ctx, flow->id)->rule->options.host_prefix,
                                       flow_family(flow, flow->inbound ? REPLY : ORIGINAL));
    flow->ref = (struct slot_ref){0, mapping_owner(ctx, &outside.dst)};
    flow->ref_state = nat_ref_state_of(ctx, flow);
    if (!tell(ctx, flow, REF_ABSENT, flow->ref_state, false))
        flow->ref_kind = REF_NONE;
}

void nat_ref_permit_late(struct worker_ctx *ctx, struct flow *flow)
{
    flow->nat.permitted = tell(ctx, flow, flow->ref_state, flow->ref_state, true);
}

bool nat_ref_release(struct worker_ctx *ctx, struct flow *flow)
{
    if (!tell(ctx, flow, flow->ref_state, REF_ABSENT,
              flow->ref_kind == REF_MAPPING && flow->nat.permitted))
        return false;
    flow->ref_kind = REF_NONE;
    flow->ref_state = REF_OPEN;
    return true;
}

uint32_t nat_ref_rank_as_victim(const struct worker_ctx *ctx, const struct flow *holder)
{
    uint32_t idle = flow_surely_idle_ms(ctx, holder);

    if (holder->flags & FLOW_PENDING || flow_is_established_tcp(holder))
        return 0;
    if (flow_is_over(holder))
        return port_rank(RANK_CLOSED, idle);
    return holder->pool != ID_NONE && idle >= patience_ms(ctx, holder) ? port_rank(RANK_IDLE, idle)
                                                                       : 0;
}

/* A port has one mapping, so a flow that is on it with another has lost its own. */
static bool has_lost_mapping(const struct flow *holder, const struct message *request)
{
    return holder->ref_kind == REF_MAPPING && request->ref_kind == REF_MAPPING &&
           (holder->ref.slot != request->ref.slot || holder->nat.generation != request->generation);
}

/* Its mapping may have gone to a peer's flow, which then lost the tuple to it. */
static bool is_carried_on(const struct worker_ctx *ctx, const struct flow *holder)
{
    return flow_is_synced(ctx, holder) && sync_state_of(ctx, holder)->carried &&
           flow_idle_ms(ctx, holder) < patience_ms(ctx, holder);
}

bool nat_ref_gives_way(const struct worker_ctx *ctx, const struct flow *holder,
                       const struct message *request)
{
    if (request->imported || holder->flags & FLOW_PENDING || flow_is_established_tcp(holder))
        return false;
    if (request->ref_kind == REF_MAPPING)
        return flow_is_over(holder) ||
               (has_lost_mapping(holder, request) && !is_carried_on(ctx, holder));
    return request->last_resort && nat_ref_rank_as_victim(ctx, holder);
}
