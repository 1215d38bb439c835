/* What a packet's destination is to weir. */
#pragma once

#include "state.h"

struct destination {
    const struct site *site;   /* set only for a port's or a service's address */
    const struct pool *pool;   /* set only if the pool could have handed out this port */
    const struct route *route; /* set only for an address that is not weir's */
    bool is_ours;
    /* The port that it lies behind. A public pool counts as lying behind its rule's `out`. */
    unsigned egress;
};

struct destination destination_of(const struct engine *engine, const struct tuple *tuple,
                                  const struct site *site);

/* An inside source is believed only on a port that routes back to it. */
bool routes_back(const struct engine *engine, const struct packet *packet,
                 const struct addr *source);
