/* What a trace learns of packets that take a fast path. */
#pragma once

#include "fastpath.h"

/* A bit for each frame that the observer wants. */
uint64_t trace_select(struct worker_ctx *ctx, enum packet_event event,
                      struct rte_mbuf *const *frames, unsigned count);
/* For a run that a fast path has just finished. A packet may match only now that it is rewritten.
 */
void trace_run(struct worker_ctx *ctx, const struct rx_packet *first, const struct rx_packet *end);
