/* The generator's flows, and what the device under test may make of them. */
#pragma once

#include "form.h"

struct kind {
    const char *name;
    uint8_t protocol;
    bool routed;
    /* Whether a flow whose first packet was `sent` may come out as `got`. */
    bool (*allows)(struct tuple sent, struct tuple got);
    bool host_a_flow;
    /* VPP's twice-NAT may give a new flow the reply tuple of an older one. */
    bool displaces;
    bool one_way;                    /* the servers answer past the device */
    const struct form *forms[SIDES]; /* NULL for plain frames */
};

struct flow {
    struct tuple tuples[SIDES];             /* as each side sends it */
    uint32_t sent[SIDES], delivered[SIDES]; /* sequence numbers */
    bool displaced;                         /* its server can no longer reach it */
};

struct flows {
    const struct kind *kind;
    struct flow *items;
    struct flow **holders; /* by backend and port, if the kind displaces */
    uint32_t count, opened;
    uint32_t cursor, key; /* of the current pass */
};

/* NULL if there is none of that name. */
const struct kind *kind_named(const char *name);

bool flows_create(struct flows *flows, const struct kind *kind, uint32_t count);

/* Takes note of how the flow's first packet came out. False if its kind does not allow that. */
bool flows_learn(struct flows *flows, struct flow *flow, struct tuple got);

/* Each pass visits every opened flow once, in a new random order. */
struct flow *flows_next(struct flows *flows);

static inline bool may_send(const struct flows *flows, const struct flow *flow, enum side side)
{
    return !flows->kind->displaces || side == CLIENTS || !flow->displaced;
}

/* A SYN from an address of its own for each number. Its tuple decides its sequence number. */
struct segment forged_syn(uint32_t number);
uint32_t forged_seq(struct tuple tuple);
