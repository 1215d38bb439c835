/* A frame of a burst, as it has been sorted so far. */
#pragma once

#include "weir/net/datagram.h"

#include "engine/core/state.h"

/*
 * Below LANE_GENERAL, a frame is for weir's MAC and has a plain, sound IP header. Its family is
 * added to the lane.
 */
enum lane {
    LANE_FLOW = 0, /* the index has a guess for it */
    LANE_NO_FLOW = LANE_FLOW + FAMILIES,
    LANE_GENERAL = LANE_NO_FLOW + FAMILIES,
    LANE_DROPPED,
};

struct arrival {
    struct rte_mbuf *frame;
    uint8_t *ip;
    struct tag_place place; /* of its tuple in the flow table */
    uint32_t guess;         /* in LANE_FLOW: a record's number and a side */
    uint16_t size;          /* of the datagram */
    uint8_t port, lane;
};

/*
 * Finishes arrivals for as long as they are in its lane and it is sure of them, and returns the
 * first that it has left as it came. A burst ends with one that is in no such lane.
 */
typedef struct arrival *lane_run(struct engine *engine, struct arrival *arrival);

/* Defines NAME[FAMILIES] from an inline body, so that each family gets a loop of its own. */
#define LANE_RUN(name, body, family)                                            \
    static __attribute__((flatten)) struct arrival *name(struct engine *engine, \
                                                         struct arrival *at)    \
    {                                                                           \
        return body(engine, at, family);                                        \
    }
#define LANE_RUNS(name, body)         \
    LANE_RUN(name##_ipv4, body, IPV4) \
    LANE_RUN(name##_ipv6, body, IPV6) \
    lane_run *const name[FAMILIES] = {name##_ipv4, name##_ipv6}

static __rte_always_inline struct datagram_at arrival_datagram(const struct arrival *arrival,
                                                               enum family family)
{
    return (struct datagram_at){arrival->frame, arrival->ip, arrival->size, family};
}

static __rte_always_inline struct flow_key datagram_key(struct datagram_at at)
{
    uint8_t *addresses = ip_addresses(at.ip, at.family);

    return (struct flow_key){addresses, addresses + addr_size(at.family), datagram_payload(at),
                             *ip_protocol(at.ip, at.family), at.family};
}

/* For a frame that the index had no guess for. An earlier packet may have opened its flow since. */
static inline bool lane_may_have_flow(const struct engine *engine, const struct arrival *arrival)
{
    return unlikely(engine->lookups_stale) &&
           tag_index_guess(&engine->flows.index, arrival->place) != TAG_ABSENT;
}
