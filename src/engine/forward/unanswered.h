/*
 * Flows of a backend that has failed its health check, but may serve on (FATE_WATCH). Each lives
 * until the backend leaves its client unanswered.
 */
#pragma once

#include "engine/core/context.h"

/* One that is connecting has a timer of its own, which passes a silent backend over. */
static inline bool flow_is_watched(const struct engine *engine, const struct flow *flow)
{
    return unlikely(engine_status(engine, flow->id)->fate == FATE_WATCH) &&
           flow->state != STATE_TCP_CONNECTING;
}

/* When fates have changed. */
void unanswered_review(const struct engine *engine, struct flow *flow);

/* The rest are for watched flows. */

/* Whether that side's packets must keep to the slow path, where they are seen. */
bool unanswered_needs_packets(const struct engine *engine, const struct flow *flow, enum side side);
/* Before a packet is tracked. True if it has ended the flow, and must be admitted anew. */
bool unanswered_on_packet(struct engine *engine, struct flow *flow, enum side side,
                          const struct packet *packet);
/* The longest that the flow's timer may wait. */
uint32_t unanswered_wait_ms(const struct engine *engine, const struct flow *flow);
/* True if the flow has ended. */
bool unanswered_on_timer(struct engine *engine, struct flow *flow);
