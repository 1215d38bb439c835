/*
 * Routes for a routing daemon to learn. They lead through a tap that this process holds open, so
 * they end with it, and lie in a table that the kernel does not consult.
 */
#pragma once

#include <stddef.h>

#include "weir/base/error.h"
#include "weir/net/address.h"

struct announcement {
    struct prefix prefix;
    uint32_t metric; /* the lower is preferred */
};

struct announcements {
    struct announcement *items;
    size_t count;
};

/* Sorts them, and keeps the best of each prefix. */
void announcements_settle(struct announcements *announcements);

struct beacon;

struct beacon *beacon_open(uint32_t table, struct error *error);
void beacon_close(struct beacon *beacon);

/* Makes the table hold these, which are settled. What the kernel refuses is logged. */
void beacon_show(struct beacon *beacon, struct announcements wanted);
/* Puts back what went with a flush of the table, or with the tap. */
void beacon_mend(struct beacon *beacon, struct announcements wanted);
/* What the table holds. Valid until the next change. */
struct announcements beacon_shown(const struct beacon *beacon);
