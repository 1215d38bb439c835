/*
 * A NAT flow's side of its mapping or its host's quota. It tells their owner whether it is open,
 * idle or closed, so that a full address can take ports back from those that have no use for them.
 */
#pragma once

#include "engine/handoff/message.h"

static inline bool flow_has_nat_lease(const struct flow *flow)
{
    return flow->lease_kind == LEASE_MAPPING || flow->lease_kind == LEASE_HOST;
}

/* The tuples of a rule's flow: from the inside host, and to the public address. */
static inline struct tuple flow_inside(const struct engine *engine, const struct flow *flow)
{
    return engine_tuple(engine, flow, flow->inbound ? REPLY : ORIGINAL);
}

static inline struct tuple flow_outside(const struct engine *engine, const struct flow *flow)
{
    return engine_tuple(engine, flow, flow->inbound ? ORIGINAL : REPLY);
}

/* How long a UDP or ping flow must be silent before it makes way for another. */
uint32_t datagram_patience_ms(const struct flow *flow);

enum lease_state lease_state_of(const struct engine *engine, const struct flow *flow);
/* Tells the owner of a change. With a full ring, that is left to the flow's next timer. */
void lease_update(struct engine *engine, struct flow *flow);
/* How long until an idle flow has something to tell. */
uint32_t lease_wait_ms(const struct engine *engine, const struct flow *flow);
/* Has a running flow counted, under a limit that a reload has added. */
void lease_count_late(struct engine *engine, struct flow *flow);
/* Likewise lets its remote address in, under address-dependent filtering. */
void lease_permit_late(struct engine *engine, struct flow *flow);
/* Any kind of lease. False if the owner cannot be told yet. */
bool lease_release(struct engine *engine, struct flow *flow);

/* How readily the flow gives up its pool port as a last resort. Zero if it does not. */
uint32_t lease_rank_as_victim(const struct engine *engine, const struct flow *holder);
/* Whether the holder of a tuple makes way for the flow that the request is from. */
bool lease_gives_way(const struct engine *engine, const struct flow *holder,
                     const struct message *request);
