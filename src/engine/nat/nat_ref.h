/*
 * A NAT flow's side of its mapping or its host's quota. It tells their owner whether it is open,
 * idle or closed, so that a full address can take ports back from those that have no use for them.
 */
#pragma once

#include "engine/handoff/message.h"
#include "nat.h"

/* No flow of a mapping counts as idle sooner than a DNS or NTP query. */
enum { QUERY_IDLE_MS = 10000 };

static inline bool flow_has_nat_ref(const struct flow *flow)
{
    return flow->ref_kind == REF_MAPPING || flow->ref_kind == REF_HOST;
}

/* How long a UDP or ping flow must be silent before it makes way for another. */
uint32_t datagram_patience_ms(const struct flow *flow);

enum ref_state nat_ref_state_of(const struct worker_ctx *ctx, const struct flow *flow);
/* Tells the owner of a change. With a full ring, that is left to the flow's next timer. */
void nat_ref_update(struct worker_ctx *ctx, struct flow *flow);
/* How long until an idle flow has something to tell. */
uint32_t nat_ref_wait_ms(const struct worker_ctx *ctx, const struct flow *flow);
/* Has a running flow counted, under a limit that a reload has added. */
void nat_ref_count_late(struct worker_ctx *ctx, struct flow *flow);
/* Likewise lets its remote address in, under address-dependent filtering. */
void nat_ref_permit_late(struct worker_ctx *ctx, struct flow *flow);
/* Any kind of reference. False if the owner cannot be told yet. */
bool nat_ref_release(struct worker_ctx *ctx, struct flow *flow);

/* At the owner. */
void nat_ref_serve(struct worker_ctx *ctx, const struct message *notice);

/* How readily the flow gives up its pool port as a last resort. Zero if it does not. */
uint32_t nat_ref_rank_as_victim(const struct worker_ctx *ctx, const struct flow *holder);
/* Whether the holder of a tuple makes way for the flow that the request is from. */
bool nat_ref_gives_way(const struct worker_ctx *ctx, const struct flow *holder,
                       const struct message *request);
