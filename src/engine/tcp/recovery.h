/*
 * A connection that has come through a crash. Its numbers are those of when it was written, so its
 * segments are believed until both ends have been heard to agree.
 */
#pragma once

#include "weir/flow/wire_flow.h"

#include "tcp.h"

/* Before a segment is tracked. It may ask for a probe, and the segment goes on all the same. */
enum tcp_probe recovery_relearn(struct worker_ctx *ctx, struct flow *flow, enum side side,
                                const struct packet *packet);

/* For every imported flow, with its wire flags; and the flags that it must be exported with. */
void recovery_import(struct worker_ctx *ctx, const struct flow *flow, uint32_t flags);
uint32_t recovery_export(const struct worker_ctx *ctx, const struct flow *flow);
