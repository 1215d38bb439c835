/* weir without devices: its workers, what steers packets to them, and a virtual clock. */
#pragma once

#include "weir/engine/inspect.h"
#include "weir/policy/ownership.h"

#include "timed_worker.h"

enum { TESTBED_WORKERS_MAX = 16 };

/* Clients are on side ORIGINAL, and servers on side REPLY. */
struct testbed {
    struct platform_plan plan;
    struct standalone standalone;
    struct worker_shared shared;
    struct ownership ownership;
    struct timed_worker workers[TESTBED_WORKERS_MAX]; /* they take turns, unless there are two */
    unsigned worker_count;
    uint64_t now_us;
    uint64_t packets, bytes; /* since the stopwatch was reset */
    uint64_t misdirected;    /* packets that were put in for a worker without their flow */
    struct error *error;     /* where every function here and in the loads says why it failed */
};

/* Takes one that has only its `plan` and `error`. */
bool testbed_start(struct testbed *testbed);

/* Starts a trace whose filter matches no packet of the benchmark's. */
bool testbed_trace(struct testbed *testbed);

unsigned testbed_owner(const struct testbed *testbed, const struct bench_packet *packet);
/* Queues a packet for its owner, as RSS would, or else for another worker. */
void testbed_put(struct testbed *testbed, enum side side, const struct bench_packet *packet,
                 bool misdirect);

typedef bool testbed_receiver(void *context, enum side side, const struct bench_packet *packet);

/* Runs the workers until none has work left, and passes on each packet that comes out. */
bool testbed_exchange(struct testbed *testbed, testbed_receiver *receiver, void *context);
/* Fails, saying that so many packets are missing and naming the drops. */
bool testbed_miss(struct testbed *testbed, unsigned count);

/* tools/budget starts its count here. */
void testbed_reset_stopwatch(struct testbed *testbed);
/* Summed over the workers, since then. */
uint64_t testbed_cycles(const struct testbed *testbed);
struct counters testbed_counters(const struct testbed *testbed);
