/* weir without devices: its workers, what steers packets to them, and a virtual clock. */
#pragma once

#include "weir/engine/inspect.h"
#include "weir/policy/ownership.h"

#include "station.h"

enum { STATIONS_MAX = 3 };

/* Clients are on side ORIGINAL, and servers on side REPLY. */
struct rig {
    struct platform_plan plan;
    struct standalone engines;
    struct worker_shared worker_shared;
    struct ownership ownership;
    struct station stations[STATIONS_MAX]; /* the second of two has a thread; else all take turns */
    unsigned station_count;
    uint64_t now_us;
    uint64_t packets, bytes; /* since the stopwatch was reset */
    uint64_t misdirected;    /* packets that were put in for a worker that does not own them */
    struct error *error;     /* where every function here and in the loads says why it failed */
};

/* Fills in the plan. The configuration's two ports sort in the order of the sides. */
bool rig_plan(struct rig *rig, const char *yaml, enum hugepages hugepages, struct error *error);
bool rig_start(struct rig *rig);
/* The workers see it in the next exchange, and end the flows of rules that it lacks. */
bool rig_reload(struct rig *rig, const char *yaml);

/* Queues a packet for its owner, as RSS would, or else for another worker. */
void rig_put(struct rig *rig, enum side side, const struct bench_packet *packet, bool misdirect);

typedef bool rig_receiver(void *context, enum side side, const struct bench_packet *packet);

/* Runs the workers until none has work left, and passes on each packet that comes out. */
bool rig_exchange(struct rig *rig, rig_receiver *receiver, void *context);
/* Fails, saying that so many packets are missing and naming the drops. */
bool rig_miss(struct rig *rig, unsigned count);

/* tools/budget starts its count here. */
void rig_reset_stopwatch(struct rig *rig);
/* Summed over the workers, since then. */
uint64_t rig_cycles(const struct rig *rig);
struct counters rig_counters(const struct rig *rig);
