/*
 * Checks that run a program. The daemon never forks: that would copy its page tables, stall the
 * workers and hand on its devices. It starts a runner, which forks a supervisor for each check.
 *
 * Each check has a pair of sockets. The daemon writes the request, and passes the other end to the
 * runner. The supervisor answers with a report, or ends the program once the daemon's end is
 * closed, for whatever reason.
 */
#pragma once

#include <sys/types.h>

#include "weir/config/health_files.h"

#include "probe.h"

enum {
    EXECS_MAX = 64, /* at once */
    /* A request is strings, each with its zero: the user, the variables, and then the command. */
    EXEC_VARIABLES = 4,
    EXEC_REQUEST_MAX = 2 * (COMMAND_WORDS_MAX + 1) * COMMAND_WORD_MAX,
};

struct exec_report {
    struct probe_result result; /* as it is if the program has not passed */
    bool exited;
    uint8_t status;
};

/* All zeroes until the first check. */
struct exec_runner {
    pid_t pid;
    int fd;
};

/* Gives the daemon's end, or -1 and errno. */
int exec_start(struct exec_runner *runner, const struct config_health *settings,
               const char *service, const struct endpoint *target);
/* Judges what came from that end. Returns true. */
bool exec_read(const struct config_health *settings, const char *data, size_t size,
               struct probe_result *result);
void exec_runner_stop(struct exec_runner *runner);

/* In a process of its own. */
void exec_supervise(int channel);
