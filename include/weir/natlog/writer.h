/* Takes the workers' NAT records, and writes them as JSON lines and as IPFIX. */
#pragma once

#include "weir/config/model.h"
#include "weir/engine/engines.h"

struct natlog_time {
    uint64_t engine_ms, wall_ms; /* of the same instant */
};

struct natlog_setup {
    struct engines *engines;
    const char *file;      /* or NULL */
    struct endpoint ipfix; /* port 0 is off */
    const char *node;      /* empty for a lone node */
    unsigned nodes;        /* that may serve the same addresses */
    struct natlog_time (*read_clock)(void *context);
    void *context;
};

/* Whether the file could be written. It is created if need be. */
bool natlog_can_write(const char *file, struct error *error);
/* The same, as far as can be told without creating anything. */
bool natlog_could_write(const char *file, struct error *error);

/*
 * Starts a run of the log, whose lines are numbered. `forwarding` says, here and at the end, that
 * the workers serve on the other side of that moment. A file that cannot be opened is tried again.
 */
struct natlog_writer *natlog_writer_create(const struct natlog_setup *setup, bool forwarding);
/* The workers go on queueing records, for a successor. False if lines never reached the file. */
bool natlog_writer_close(struct natlog_writer *writer, bool forwarding);

/* For one thread. It may wait for the disk. True if more is waiting. */
bool natlog_writer_turn(struct natlog_writer *writer);

/* The rest are for any thread. */

/*
 * Records the pools of NAT rules that have changed. `standby` has a flag for each pool that another
 * node serves. The workers may have followed the change from `since_ms` on, by the engines' clock.
 */
void natlog_writer_follow(struct natlog_writer *writer, const struct config *config,
                          const bool *standby, uint64_t since_ms);

struct natlog_status {
    uint64_t records, file_errors, ipfix_errors, backlog_bytes;
};

struct natlog_status natlog_writer_status(struct natlog_writer *writer);
