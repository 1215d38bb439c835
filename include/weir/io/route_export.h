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
void announcements_normalize(struct announcements *announcements);

struct route_export;

struct route_export *route_export_open(uint32_t table, struct error *error);
void route_export_close(struct route_export *route_export);

/* Makes the table hold these, which are normalized. What the kernel refuses is logged. */
void route_export_show(struct route_export *route_export, struct announcements wanted);
/* Puts back what went with a flush of the table, or with the tap. */
void route_export_repair(struct route_export *route_export, struct announcements wanted);
/* What the table holds. Valid until the next change. */
struct announcements route_export_shown(const struct route_export *route_export);
