/* A schedule is a table in which each backend has slots in proportion to its weight. */
#pragma once

#include "weir/policy/schedule.h"

/* An eligible backend. There is no padding, so lists of them compare as bytes. */
struct member {
    struct addr addr;
    uint16_t port;
    uint16_t index; /* among the service's backends */
    uint32_t weight;
};

struct schedule {
    unsigned references;
    bool hashed;   /* the slots are a Maglev table; else they are one cycle of turns */
    uint32_t tier; /* the most slots that it may have */
    uint32_t member_count;
    struct member *members; /* in the order of the backends */
    uint32_t size;
    uint16_t *slots; /* indexes of backends */
};

static inline bool scheduler_hashes(enum scheduler scheduler)
{
    return scheduler == SCHEDULER_MAGLEV || scheduler == SCHEDULER_SOURCE_HASH;
}
