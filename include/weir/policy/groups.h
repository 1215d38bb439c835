/* The solicited-node groups of the IPv6 addresses that weir answers for on one port. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* A Linux bridge stops snooping at 4,096 groups, and other switches hold about as many. */
enum { PORT_GROUPS_MAX = 4000 };

struct port_groups {
    /* Each is an address's low 24 bits. First the joined ones, sorted, then those last left. */
    uint32_t *items;
    uint32_t joined, left;
    bool needs_all; /* there are more than it has joined */
};

static inline int group_compare(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

static inline bool port_has_joined(const struct port_groups *groups, uint32_t group)
{
    return bsearch(&group, groups->items, groups->joined, sizeof(group), group_compare);
}
