/* Running one scenario, in a process of its own. */
#pragma once

#include "scenario.h"

/* Plain data, so that it can pass between processes. Costs are TSC cycles a packet. */
struct result {
    bool passed;
    struct error error;
    uint64_t packets;
    double mean, median, best; /* the last two among short rounds */
    double generator;          /* for making and checking packets; not part of the others */
    uint64_t tsc_hz;
    bool hugepages;
    uint64_t flows_before, flows_after;
    double bytes_a_flow;
};

struct job {
    const struct scenario *scenario;
    uint32_t flows;
    uint64_t packets;
    enum hugepages hugepages;
    const char *progress; /* names the scenario on a terminal's status line, or is NULL */
};

struct result measure(const struct job *job);
