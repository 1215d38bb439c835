/* One worker between two in-memory ports, with a stopwatch around its turns. */
#pragma once

#include <sched.h>

#include "weir/io/standalone.h"
#include "weir/io/worker.h"

#include "packet.h"

/* Packets that wait in the ports together. Many workers get more, so that their bursts are full. */
enum { BATCH = 256, BATCH_MAX = TAGS, BATCH_OUTPUT_MAX = 2 * BATCH };

/* How long each turn took, over several runs that do the same work. */
struct turn_log {
    uint32_t count, room; /* turns in this run, and entries in `least` */
    uint64_t longest;     /* in any run */
    uint64_t page_faults; /* during the turns of this run */
    uint64_t least[];     /* for each turn, among the runs; zero before the first */
};

struct ring_port {
    struct queue queue;
    struct rte_ring *in, *out;
    unsigned input_count, output_count;
    struct bench_packet input[BATCH_MAX], output[BATCH_OUTPUT_MAX];
};

struct timed_worker {
    struct worker *worker;
    struct ring_port ports[SIDES];
    struct turn_log *log; /* or NULL */
    uint64_t cycles;      /* in turns that had work */
    bool cold;            /* its frames are put out of the cache */
    bool busy, failed;    /* in the last step */
    struct error error;
    bool threaded; /* it takes its steps on another CPU */
    sem_t asked, done;
};

bool timed_worker_open(struct timed_worker *timed, struct worker *worker, struct rte_mempool *mbufs,
                       struct error *error);
/* The thread lasts as long as the process. There is none if only the caller's CPU is allowed. */
bool timed_worker_start_thread(struct timed_worker *timed, const cpu_set_t *allowed,
                               struct error *error);
/* Turns each one's input into frames, runs it until it has taken them, and reads its output. */
void timed_workers_step(struct timed_worker *workers, unsigned count);
