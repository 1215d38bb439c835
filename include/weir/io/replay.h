/* Runs captures through the engines, offline. */
#pragma once

#include "weir/base/error.h"
#include "weir/config/model.h"

struct replay_input {
    const char *port; /* or "auto" */
    const char *path; /* "-" is standard input */
};

struct replay_options {
    LIST(struct replay_input) inputs;
    const char *directory;
    const char *filter; /* a tcpdump expression, or NULL */
    uint64_t seed;
    unsigned burst; /* from 1 to BURST_MAX */
    bool trace;
    bool spray; /* give each packet to a random worker, not to the one that RSS would */
};

/* Writes the directory, and prints a summary on stdout. Once in a process. */
bool replay(const struct config *config, const struct replay_options *options, struct error *error);
