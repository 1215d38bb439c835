/* What passes with no flow: `static-nat`, `forwarding`, and some of the host's traffic. */
#pragma once

#include "weir/policy/classify.h"

#include "engine/core/context.h"

/* Takes the packet, or else returns why the caller must drop it. */
enum drop stateless_send(struct worker_ctx *ctx, struct packet *packet,
                         const struct verdict *verdict);
