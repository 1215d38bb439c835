/*
 * Flows of a backend that has failed its health check, but may serve on (TEARDOWN_IF_SILENT). Each
 * lives until the backend leaves its client unanswered.
 */
#pragma once

#include "engine/conntrack/flow_life.h"

/* When any id's teardown has changed. */
void unanswered_review(const struct worker_ctx *ctx, struct flow *flow);

/* The rest are for watched flows. */

/* Whether that side's packets must keep to the slow path, where they are seen. */
bool unanswered_needs_packets(const struct worker_ctx *ctx, const struct flow *flow,
                              enum side side);
/* Before a packet is tracked. True if it has ended the flow, and must be admitted anew. */
bool unanswered_on_packet(struct worker_ctx *ctx, struct flow *flow, enum side side,
                          const struct packet *packet);
/* True if the flow has ended. */
bool unanswered_on_timer(struct worker_ctx *ctx, struct flow *flow);
