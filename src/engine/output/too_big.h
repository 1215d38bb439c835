/* Notices TCP senders that never hear weir's "too big", or do not heed it. */
#pragma once

#include "engine/core/context.h"

enum { TOO_BIG_SLOTS = 256 };

/* The first segment of a connection that was refused lately. */
struct too_big {
    uint64_t last_ms;
    uint32_t hash, seq;
    uint8_t repeats;
};

/* For each packet that is refused. It may be a quoted one. */
void too_big_note(struct worker_ctx *ctx, const struct packet *packet, uint32_t mtu);
