/* The general path: any frame, to whatever claims it first. */
#pragma once

#include "state.h"

#define DISPATCH_ANY_SIZE UINT32_MAX

/* Takes an untagged frame that has its parcel. */
void dispatch_frame(struct engine *engine, struct rte_mbuf *frame, uint32_t mtu);
/* Likewise, for a TCP or UDP packet that has just been looked up, with or without a match. */
void dispatch_matched(struct engine *engine, struct rte_mbuf *frame, struct match match);

void dispatch_released(struct engine *engine);

/* Held packets that the last one has set free go next, so that their flow stays in order. */
static inline void dispatch_again(struct engine *engine)
{
    if (unlikely(engine->holds.again))
        dispatch_released(engine);
}

/* The service that a packet with no flow is for, if this worker is the one to admit it. */
const struct service *dispatch_service(const struct engine *engine, const struct packet *packet);
