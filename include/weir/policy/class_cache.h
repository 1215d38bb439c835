/* What is worked out once for a snapshot, to spare most packets most of its tables. */
#pragma once

#include "weir/net/address.h"

struct route;
struct snapshot;

/* How packets pass between a stranger and one address of a static rule. */
struct static_way {
    struct addr flip;          /* the bits in which the inside and outside prefixes differ */
    const struct route *route; /* to the inside; NULL if more than the rule bears on them */
    uint16_t in, out;          /* that route's port, and the rule's */
    bool varies;               /* between the rule's addresses */
    bool checksum_neutral;
};

enum { SURVEY_BLOCKS = 1 << 16 };

struct survey {
    bool proxying;           /* some service answers with cookies */
    struct static_way *ways; /* by rule */
    /* A bit for each IPv4 /16 that holds only strangers. */
    uint32_t far[SURVEY_BLOCKS / 32];
};

/* The last step of making a snapshot. */
void survey_make(struct snapshot *snapshot);
void survey_free(struct survey *survey);

struct static_way survey_way(const struct snapshot *snapshot, uint32_t rule, struct addr inside,
                             struct addr outside);
/* Then a flow may translate its packets otherwise than the rule for their way out would. */
bool survey_has_several_rules(const struct snapshot *snapshot, const struct addr *inside);

/* A stranger is a routable address known only to routes, or to a rule for every source. */
bool survey_is_stranger(const struct snapshot *snapshot, struct addr addr);

/* True for most IPv4 strangers, and for nothing else. */
static inline bool survey_is_far(const struct survey *survey, const struct addr *addr)
{
    uint32_t block = ntohl(addr_ipv4(addr)) >> 16;

    return addr_family(addr) == IPV4 && survey->far[block / 32] >> block % 32 & 1;
}
