/* Measures the worker loop on this CPU, between in-memory ports, and checks all that comes out. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "weir/base/error.h"

enum { BENCH_FLOWS_MAX = 50000000 };

struct bench_options {
    const char *const *names; /* of scenarios; none means all */
    unsigned name_count;
    uint64_t packets; /* to time in each scenario; 0 is the default */
    uint64_t flows;   /* in place of each scenario's own number; 0 keeps that */
    bool quick;       /* few flows and packets: enough to check, too few to measure */
    bool no_hugepages;
    bool json;
};

bool bench_has_scenario(const char *name);
void bench_list_scenarios(FILE *out);

/* Prints results on stdout and progress on stderr. Fails if any output was wrong. */
bool bench_run(const struct bench_options *options, struct error *error);
