/* What a machine lacks for a configuration. It changes nothing. */
#pragma once

#include <stdio.h>

#include "weir/base/error.h"
#include "weir/config/model.h"

enum { NODES_MAX = 32 };

struct requirements {
    const struct config *config;
    const char *root;        /* what /sys and /proc lie under; empty for this machine */
    size_t bytes[NODES_MAX]; /* the memory that weir needs on each NUMA node */
};

/* With a warning weir runs, but slower or less safely. */
enum finding_level { FINDING_OK, FINDING_WARNING, FINDING_ERROR };

struct finding {
    const char *check;
    enum finding_level level;
    char *text;
    char *command; /* fixes it, in a root shell; NULL if no command can */
};

struct findings {
    struct finding *items;
    size_t count;
};

struct findings doctor_check(const struct requirements *requirements);
void findings_free(struct findings *findings);
void findings_print(const struct findings *findings, FILE *out);
size_t findings_count(const struct findings *findings, enum finding_level level);
/* After a failed start: logs the errors found, if any, but puts the last in place of `error`. */
void findings_explain_failure(const struct findings *findings, struct error *error);

/* Whether every node has enough free, whatever `memory.hugepages` says. */
bool doctor_finds_hugepages(const struct requirements *requirements, struct error *lack);
