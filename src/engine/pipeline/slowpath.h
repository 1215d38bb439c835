/* The slow path: any frame, to whatever claims it first. */
#pragma once

#include "engine/handoff/stub.h"

#define DISPATCH_ANY_SIZE UINT32_MAX

/* Takes an untagged frame that has its metadata. */
void dispatch_frame(struct engine *engine, struct rte_mbuf *frame, uint32_t mtu);
/* Likewise, for a packet that is no fragment and has just been looked up. */
void dispatch_whole(struct engine *engine, struct packet *packet, struct match match);

void dispatch_released(struct engine *engine);

/* Held packets that the last one has set free go next, so that their flow stays in order. */
static inline void dispatch_again(struct engine *engine)
{
    if (unlikely(engine->holds.again))
        dispatch_released(engine);
}

static inline bool addresses_pass(const struct packet *packet)
{
    return addr_is_routable(&packet->tuple.src) && addr_is_routable(&packet->tuple.dst);
}

/* The worker that must see a packet whose tuple has no flow here. */
static inline unsigned worker_of(const struct engine *engine, const struct tuple *tuple)
{
    if (engine->workers == 1)
        return engine->worker;

    /* A copy, so that the caller's can stay in registers. */
    struct tuple copy = *tuple;
    unsigned owner = ownership_of(engine->ownership, &copy);
    unsigned holder = owner == engine->worker ? stub_worker(engine, &copy) : WORKER_NONE;

    return holder == WORKER_NONE ? owner : holder;
}

static inline unsigned worker_for(const struct engine *engine, const struct packet *packet)
{
    return packet->trackable ? worker_of(engine, &packet->tuple) : engine->worker;
}

static inline const struct service *service_at(const struct site *site, const struct packet *packet)
{
    if (!site || !packet->trackable || packet->tuple.protocol == IPPROTO_ICMP)
        return NULL;
    return site_service(site, packet->tuple.protocol, ntohs(packet->tuple.dst_port));
}

/* The service that a packet with no flow is for, if this worker is the one to admit it. */
static inline const struct service *dispatch_service(const struct engine *engine,
                                                     const struct packet *packet)
{
    if (!addresses_pass(packet) || worker_for(engine, packet) != engine->worker)
        return NULL;
    return service_at(snapshot_site(engine->snapshot, &packet->tuple.dst), packet);
}
