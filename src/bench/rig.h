/* One worker between two in-memory ports, with a stopwatch around its turns. */
#pragma once

#include "weir/engine/inspect.h"
#include "weir/io/standalone.h"
#include "weir/io/worker.h"

#include "packet.h"

/* Packets that wait in the ports together. */
enum { BATCH = 256, BATCH_OUTPUT_MAX = 2 * BATCH };

/* Clients are on side ORIGINAL, and servers on side REPLY. */
#define OTHER_SIDE(one) ((one) == ORIGINAL ? REPLY : ORIGINAL)

struct rig_port {
    struct queue queue;
    struct rte_ring *in, *out;
    unsigned waiting, count;
    struct rte_mbuf *frames[BATCH];
    struct bench_packet output[BATCH_OUTPUT_MAX]; /* `count` of them, from the last exchange */
};

struct rig {
    struct config *config;
    struct standalone engines;
    struct bulletin bulletin;
    struct worker *worker;
    struct rig_port ports[SIDES];
    uint64_t cycles, packets; /* spent in turns, and given to them */
    uint64_t all_packets;     /* given since the start; the clock goes by them */
    struct error *error; /* where every function here and in the scenarios says why it failed */
};

/* Of weir's port on each side, and of the router beyond it. */
extern const struct mac port_macs[SIDES], router_macs[SIDES];

/* The configuration's two ports sort in the order of the sides. */
bool rig_start(struct rig *rig, const char *yaml, enum hugepages hugepages, struct error *error);

bool rig_put(struct rig *rig, enum side side, const struct bench_packet *packet);
/* Runs the worker until it has taken all that was put, and reads and checks what came out. */
bool rig_exchange(struct rig *rig);
/* Zeroes `cycles` and `packets`. tools/budget starts its count here. */
void rig_reset_stopwatch(struct rig *rig);
/* Fails unless that many packets came out on the side, and names the drops. */
bool rig_expect(struct rig *rig, enum side side, unsigned count);
struct counters rig_counters(const struct rig *rig);
