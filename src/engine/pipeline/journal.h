/* A worker's passes over its marked flows and clients, for the state file. */
#pragma once

#include "engine/core/context.h"

enum { JOURNAL_PASSES_OF_YOUTH = 4 };

struct journal {
    struct rte_ring *ring; /* NULL while nobody reads */
    uint64_t due_ms;
    uint64_t pass_ms[JOURNAL_PASSES_OF_YOUTH]; /* when the last ones began, the newest first */
    uint64_t complete_ms;                      /* all flows that were open by then have been told */
    bool passing;
    uint32_t told; /* flows whose last entry says that they are open */
    struct journal_cursor {
        uint32_t flow, client;
    } pass_at, dump_at;
    uint32_t dump_wanted; /* another thread writes it */
    uint32_t dump_begun, dump_over;
    uint64_t dump_ms;
    uint32_t dump_credit;
};

/* A bounded share of the passes and the dump, once `due_ms` has come. True if more is to do now. */
bool journal_work(struct worker_ctx *ctx);
