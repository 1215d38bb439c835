/* A schedule's tables, in which each choice has slots in proportion to its weight. */
#pragma once

#include "weir/policy/schedule.h"

/* A backend. There is no padding, so lists of them compare as bytes. */
struct member {
    struct addr addr;
    uint16_t port;
    uint16_t index; /* among the service's backends */
    uint32_t weight;
};

struct slots {
    uint32_t size;
    uint16_t *owners; /* positions in the list that they were made from */
};

/*
 * More choices need more slots, but tables of different sizes agree on almost no client. So there
 * are two, and each further choice takes a few more clients from the smaller to the larger. Choices
 * that have failed count too, so that an outage takes none back.
 */
struct maglev {
    struct slots smaller, larger;
    uint32_t larger_share; /* of 2^32 */
};

/*
 * The members on an address that has an eligible one. The others keep their share, and their
 * clients hash again: a lighter host would shed the clients of all its ports alike.
 */
struct host {
    const struct member *members; /* by port */
    uint32_t count;
    struct maglev *ports; /* consecutive hosts may share one; NULL if a draw is always cheap */
};

struct schedule {
    unsigned references;
    bool hashed;
    /* The eligible backends in their order, then if hashed those that have failed or drain. */
    struct member *members;
    uint32_t eligible_count, member_count;
    struct member *by_address;
    uint32_t address_count, host_count;
    struct host *hosts;
    struct maglev addresses; /* if hashed: chooses a host */
    struct slots turns;      /* else: one cycle of the members */
    /* A service that keeps the families apart has these, and no members of its own. */
    struct schedule *of_family[FAMILIES];
};

static inline bool scheduler_hashes(enum scheduler scheduler)
{
    return scheduler == SCHEDULER_MAGLEV || scheduler == SCHEDULER_SOURCE_HASH;
}
