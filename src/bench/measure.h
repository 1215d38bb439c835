/* Running one scenario, in a process of its own. */
#pragma once

#include "load.h"

struct job {
    const struct scenario *scenario;
    uint32_t flows;
    uint64_t packets;
    unsigned runs; /* of a pause */
    enum hugepages hugepages;
};

/* In TSC cycles a packet. */
struct cost {
    uint64_t packets, connections; /* that were timed; the second only where they also end */
    double mean, median, best;     /* the last two among short rounds */
    double generator;              /* for making and checking packets; not part of the others */
    double frame_size;             /* the mean, in bytes */
};

/* In TSC cycles a turn. Each turn counts with its shortest time among the runs. */
struct pause {
    unsigned runs;
    uint64_t turns;
    uint64_t longest, total;
    uint64_t longest_seen; /* in any run, with whatever interrupted it */
    uint64_t page_faults;  /* in the turns of one run */
    uint64_t generator;    /* all that one run spent between its turns */
};

/* Plain data, so that it can pass between processes. */
struct bench_result {
    bool passed, lacked_memory;
    struct error error;
    struct cost cost;
    struct pause pause;
    uint64_t tsc_hz;
    bool hugepages;
    unsigned workers, cpus;
    uint64_t flows_before, flows_after, capacity;
    double bytes_a_flow;
};

struct bench_result bench_measure(const struct job *job);
