/* One worker between two in-memory ports, with a stopwatch around its turns. */
#pragma once

#include "weir/io/standalone.h"
#include "weir/io/worker.h"

#include "packet.h"

/* Packets that wait in the ports together. A tag tells them apart. */
enum { BATCH = UINT8_MAX + 1, BATCH_OUTPUT_MAX = 2 * BATCH };

/* How long each turn took, over several runs that do the same work. */
struct turn_log {
    uint32_t count, room; /* turns in this run, and entries in `least` */
    uint64_t longest;     /* in any run */
    uint64_t page_faults; /* during the turns of this run */
    uint64_t least[];     /* for each turn, among the runs; zero before the first */
};

struct station_port {
    struct queue queue;
    struct rte_ring *in, *out;
    unsigned input_count, output_count;
    struct bench_packet input[BATCH], output[BATCH_OUTPUT_MAX];
};

struct station {
    struct worker *worker;
    struct station_port ports[SIDES];
    struct turn_log *log; /* or NULL */
    uint64_t cycles;      /* in turns that had work */
    uint64_t bytes;       /* of the frames given to it */
    bool busy, failed;    /* in the last step */
    struct error error;
};

bool station_open(struct station *station, const struct standalone *engines,
                  const struct worker_shared *worker_shared, unsigned index, struct error *error);
/* Turns the input into frames, runs the worker until it has taken them, and reads the output. */
void station_step(struct station *station);
