/* A whole weir without devices or threads: frames go in, and what comes out is collected. */
#pragma once

#include "weir/config/compile.h"
#include "weir/engine/inspect.h"

#include "buffers.h"
#include "frame.h"
#include "unit/compiling.h"

enum { SECOND_MS = 1000, MINUTE_MS = 60 * SECOND_MS, HOUR_MS = 60 * MINUTE_MS };

struct box_plan {
    const char *settings;
    unsigned workers;
    bool online;       /* neighbors must be resolved */
    bool traced;       /* so every packet takes the slow path */
    uint64_t start_ms; /* 0 is some minutes after boot */
    uint64_t secret;
    uint8_t litter;
};

struct box {
    struct compiler *compiler;
    struct config *config;
    struct snapshot *snapshot;
    struct snapshot *previous;
    uint64_t lagging;          /* a bit for each worker that takes one more turn under `previous` */
    uint32_t service_id_limit; /* above every id that a service has had */
    struct engines *engines;
    unsigned workers;
    struct buffers buffers;
    uint64_t now_ms;
    bool link_down;
    struct frames sent; /* grows until a test sets its count to zero */
};

struct box *box_start(const struct box_plan *plan);
/* Fails the test if an mbuf is lost. */
void box_stop(struct box *box);

/* Puts `box->config` in force after a test has changed it, or replaces it if `settings` is set. */
void box_reload(struct box *box, const char *settings, enum fate removed);

/* A worker's engine, ready to be called. */
struct engine *box_engine(struct box *box, unsigned worker);
/* One burst, from the device that its first frame names. */
void box_give(struct box *box, unsigned worker, const struct frame *frames, unsigned count);
/* Ends the worker's turn: its messages and timers, then its output. True if there was work. */
bool box_work(struct box *box, unsigned worker);
/* Lets time pass in one step, then gives turns to all until none has work. */
void box_settle(struct box *box, uint64_t pause_ms);

/* Gives a packet to its tuple's owner and settles. Returns how many frames left, all in `sent`. */
unsigned box_send(struct box *box, unsigned device, const struct sketch *sketch);
struct sketch box_sent(const struct box *box, unsigned index);
/* Sends a packet, and returns the only one that leaves for it. */
struct sketch box_pass(struct box *box, unsigned device, struct sketch packet);

struct counters box_counters(const struct box *box);
/* All flows. The list lasts until the next call. */
const struct flow_view *box_flows(struct box *box, unsigned *count);
void box_flush(struct box *box, unsigned worker);
/* Skips the thousands of ids that are kept for services, and that none has had. */
uint32_t box_next_id(const struct box *box, uint32_t id);

/* For a box that has settled: every packet has ended or is held, and only those have mbufs. */
void box_assert_balanced(const struct box *box);
/* Lets every timer run out, and asserts that no flow, port, stub or mbuf is left. */
void box_assert_drains(struct box *box);

/* A number from the environment. */
static inline uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 0) : otherwise;
}
