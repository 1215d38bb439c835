/* When a flow counts as idle, and when it gives up its port. */
#include "lease.h"

#include "engine/balance/balance.h"
#include "mapping.h"
#include "port_search.h"
#include "quota.h"

enum {
    /* Longer than a backend takes to answer. */
    SERVICE_IDLE_MS = 5000,
    QUERY_IDLE_MS = 10000,
    HALF_OPEN_IDLE_MS = 30000,
    /* The least that RFC 4787 lets a mapping last, but for well-known ports. */
    DATAGRAM_IDLE_MS = 120000,
    DNS_PORT = 53,
    NTP_PORT = 123,
};

static uint32_t idle_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (uint32_t)ctx->now_ms - flow->seen_ms;
}

/* An exchange with DNS or NTP is one question and its answer. */
uint32_t datagram_patience_ms(const struct flow *flow)
{
    be16 port = flow->inbound ? flow->tuples[ORIGINAL].src_port : flow->tuples[ORIGINAL].dst_port;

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

enum lease_state lease_state_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (flow_state_class(flow->state) == CLASS_CLOSED)
        return LEASE_CLOSED;
    if (flow->lease_kind == LEASE_HOST)
        return LEASE_OPEN;
    if (flow_is_established_tcp(flow))
        return LEASE_ESTABLISHED;
    return idle_ms(ctx, flow) >= patience_ms(ctx, flow) ? LEASE_IDLE : LEASE_OPEN;
}

void lease_serve(struct worker_ctx *ctx, const struct message *notice)
{
    if (notice->lease_kind == LEASE_PERSISTENCE)
        persistence_release(ctx, notice);
    else if (notice->lease_kind == LEASE_HOST)
        quota_serve_change(ctx, notice);
    else
        mapping_serve_change(ctx, notice);
}

static bool tell(struct worker_ctx *ctx, const struct flow *flow, enum lease_state before,
                 enum lease_state after, bool permitted)
{
    struct message notice = {.kind = MESSAGE_LEASE,
                             .lease_kind = flow->lease_kind,
                             .id = flow->id,
                             .lease = flow->lease,
                             .tuple = flow->lease_kind == LEASE_HOST ? flow_inside(ctx, flow)
                                                                     : flow_outside(ctx, flow),
                             .generation = flow->nat.generation,
                             .before = before,
                             .after = after,
                             .permitted = permitted};

    if (ctx->dry_run)
        return true;
    if (flow->lease.worker != ctx->worker)
        return message_notify(ctx, flow->lease.worker, &notice);
    lease_serve(ctx, &notice);
    return true;
}

void lease_update(struct worker_ctx *ctx, struct flow *flow)
{
    enum lease_state state = lease_state_of(ctx, flow);

    if (state == flow->lease_state || !tell(ctx, flow, flow->lease_state, state, false))
        return;
    flow->lease_state = state;
    /* Without a hop its next packet takes the slow path, which tells the owner again. */
    if (state == LEASE_IDLE)
        flow->hops[ORIGINAL] = flow->hops[REPLY] = 0;
}

uint32_t lease_wait_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    if (flow->lease_state != LEASE_OPEN || flow_is_established_tcp(flow))
        return UINT32_MAX;

    uint32_t patience = patience_ms(ctx, flow), idle = idle_ms(ctx, flow);

    return idle < patience ? patience - idle : patience;
}

void lease_count_late(struct worker_ctx *ctx, struct flow *flow)
{
    struct tuple outside = flow_outside(ctx, flow);

    flow->lease_kind = LEASE_HOST;
    flow->lease = (struct lease){0, mapping_owner(ctx, &outside.dst)};
    flow->lease_state = lease_state_of(ctx, flow);
    if (!tell(ctx, flow, LEASE_ABSENT, flow->lease_state, false))
        flow->lease_kind = LEASE_NONE;
}

void lease_permit_late(struct worker_ctx *ctx, struct flow *flow)
{
    flow->nat.permitted = tell(ctx, flow, flow->lease_state, flow->lease_state, true);
}

bool lease_release(struct worker_ctx *ctx, struct flow *flow)
{
    if (!tell(ctx, flow, flow->lease_state, LEASE_ABSENT,
              flow->lease_kind == LEASE_MAPPING && flow->nat.permitted))
        return false;
    flow->lease_kind = LEASE_NONE;
    flow->lease_state = LEASE_OPEN;
    return true;
}

uint32_t lease_rank_as_victim(const struct worker_ctx *ctx, const struct flow *holder)
{
    uint32_t idle = idle_ms(ctx, holder);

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
    return holder->lease_kind == LEASE_MAPPING && request->lease_kind == LEASE_MAPPING &&
           (holder->lease.slot != request->lease.slot ||
            holder->nat.generation != request->generation);
}

bool lease_gives_way(const struct worker_ctx *ctx, const struct flow *holder,
                     const struct message *request)
{
    if (request->imported || holder->flags & FLOW_PENDING || flow_is_established_tcp(holder))
        return false;
    if (request->lease_kind == LEASE_MAPPING)
        return flow_is_over(holder) || has_lost_mapping(holder, request);
    return request->last_resort && lease_rank_as_victim(ctx, holder);
}
