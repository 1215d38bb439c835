#include "lease.h"

#include "engine/conntrack/flow_life.h"
#include "mapping.h"
#include "port_search.h"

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

static uint32_t idle_ms(const struct engine *engine, const struct flow *flow)
{
    return (uint32_t)engine->now_ms - flow->seen_ms;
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
static uint32_t patience_ms(const struct engine *engine, const struct flow *flow)
{
    if (!engine_target(engine, flow->id)->translates_source)
        return SERVICE_IDLE_MS;
    if (flow->protocol == IPPROTO_TCP)
        return HALF_OPEN_IDLE_MS;
    return datagram_patience_ms(flow);
}

enum lease_state lease_state_of(const struct engine *engine, const struct flow *flow)
{
    if (flow_state_class(flow->state) == CLASS_CLOSED)
        return LEASE_CLOSED;
    if (flow->lease_kind == LEASE_HOST)
        return LEASE_OPEN;
    if (flow_is_established_tcp(flow))
        return LEASE_ESTABLISHED;
    return idle_ms(engine, flow) >= patience_ms(engine, flow) ? LEASE_IDLE : LEASE_OPEN;
}

static bool tell(struct engine *engine, const struct flow *flow, enum lease_state before,
                 enum lease_state after, bool permitted)
{
    return message_send(engine, flow->lease.worker,
                        &(struct message){.kind = MESSAGE_LEASE,
                                          .lease_kind = flow->lease_kind,
                                          .id = flow->id,
                                          .lease = flow->lease,
                                          .tuple = flow->lease_kind == LEASE_HOST
                                                       ? flow_inside(engine, flow)
                                                       : flow_outside(engine, flow),
                                          .generation = flow->nat.generation,
                                          .before = before,
                                          .after = after,
                                          .permitted = permitted});
}

void lease_update(struct engine *engine, struct flow *flow)
{
    enum lease_state state = lease_state_of(engine, flow);

    if (state == flow->lease_state || !tell(engine, flow, flow->lease_state, state, false))
        return;
    flow->lease_state = state;
    /* Without a hop its next packet takes the slow path, which tells the owner again. */
    if (state == LEASE_IDLE)
        flow->hops[ORIGINAL] = flow->hops[REPLY] = 0;
}

uint32_t lease_wait_ms(const struct engine *engine, const struct flow *flow)
{
    if (flow->lease_state != LEASE_OPEN || flow_is_established_tcp(flow))
        return UINT32_MAX;

    uint32_t patience = patience_ms(engine, flow), idle = idle_ms(engine, flow);

    return idle < patience ? patience - idle : patience;
}

void lease_count_late(struct engine *engine, struct flow *flow)
{
    struct tuple outside = flow_outside(engine, flow);

    flow->lease_kind = LEASE_HOST;
    flow->lease = (struct lease){0, mapping_owner(engine, &outside.dst)};
    flow->lease_state = lease_state_of(engine, flow);
    if (!tell(engine, flow, LEASE_ABSENT, flow->lease_state, false))
        flow->lease_kind = LEASE_NONE;
}

void lease_permit_late(struct engine *engine, struct flow *flow)
{
    flow->nat.permitted = tell(engine, flow, flow->lease_state, flow->lease_state, true);
}

bool lease_release(struct engine *engine, struct flow *flow)
{
    if (!tell(engine, flow, flow->lease_state, LEASE_ABSENT,
              flow->lease_kind == LEASE_MAPPING && flow->nat.permitted))
        return false;
    flow->lease_kind = LEASE_NONE;
    flow->lease_state = LEASE_OPEN;
    return true;
}

uint32_t lease_rank_as_victim(const struct engine *engine, const struct flow *holder)
{
    uint32_t idle = idle_ms(engine, holder);

    if (holder->flags & FLOW_PENDING || flow_is_established_tcp(holder))
        return 0;
    if (flow_is_over(holder))
        return port_rank(RANK_CLOSED, idle);
    return holder->pool != ID_NONE && idle >= patience_ms(engine, holder)
               ? port_rank(RANK_IDLE, idle)
               : 0;
}

/* A port has one mapping, so a flow that is on it with another has lost its own. */
static bool has_lost_mapping(const struct flow *holder, const struct message *request)
{
    return holder->lease_kind == LEASE_MAPPING && request->lease_kind == LEASE_MAPPING &&
           (holder->lease.slot != request->lease.slot ||
            holder->nat.generation != request->generation);
}

bool lease_gives_way(const struct engine *engine, const struct flow *holder,
                     const struct message *request)
{
    if (request->imported || holder->flags & FLOW_PENDING || flow_is_established_tcp(holder))
        return false;
    if (request->lease_kind == LEASE_MAPPING)
        return flow_is_over(holder) || has_lost_mapping(holder, request);
    return request->last_resort && lease_rank_as_victim(engine, holder);
}
