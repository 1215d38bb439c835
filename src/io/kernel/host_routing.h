/* The addresses and routes that weir gives a host interface. Those of others are left alone. */
#pragma once

#include "weir/config/model.h"
#include "weir/policy/snapshot.h"

/* An address, or a route with the source address that the kernel is to prefer on it. */
struct host_entry {
    struct addr addr, source;
    uint32_t length;
    uint32_t is_route;
};

/* Sorted. All zero is the empty set. */
struct host_routing {
    struct host_entry *entries;
    size_t count;
    size_t repairs;
};

/* Without a snapshot, it takes them all away. */
void host_routing_follow(struct host_routing *routing, const char *name,
                         const struct snapshot *snapshot, uint32_t port);
/* Puts back what went with the interface going down, or with a flush. */
void host_routing_repair(struct host_routing *routing, const char *interface, uint32_t port);
