/* A whole weir without devices or threads: frames go in, and what comes out is collected. */
#pragma once

#include "weir/config/compile.h"
#include "weir/engine/inspect.h"

#include "buffers.h"
#include "frame.h"
#include "unit/compiling.h"

enum { SECOND_MS = 1000, MINUTE_MS = 60 * SECOND_MS, HOUR_MS = 60 * MINUTE_MS };

struct harness_plan {
    const char *settings;
    unsigned workers;
    bool online;        /* neighbors must be resolved */
    bool traced;        /* so every packet takes the slow path */
    bool traces_output; /* only what leaves is traced, so packets keep to the fast paths */
    /* Else a stub's worker forwards them, a turn sooner than the slow path would. */
    bool hands_off_replies;
    uint64_t start_ms; /* 0 is some minutes after boot */
    uint64_t secret;
    uint8_t garbage;
};

struct harness {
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
    uint64_t forwarded;   /* a digest of what a trace has shown leaving, whatever its order */
    struct frames sent;   /* grows until a test sets its count to zero */
    unsigned sent_in_gso; /* likewise: how many of those were cut from GSO frames */
};

struct harness *harness_start(const struct harness_plan *plan);
/* Fails the test if an mbuf is lost. */
void harness_stop(struct harness *harness);

/* Applies `harness->config` after a test has changed it, or replaces it if `settings` is set. */
void harness_reload(struct harness *harness, const char *settings, enum teardown removed);
/* For the next reload, by indexes. The service gets a health check, which all have once passed. */
void harness_set_failed(struct harness *harness, size_t service, size_t backend, bool failed);
void harness_set_attacked(struct harness *harness, size_t service, bool attacked);

/* A worker's engine, ready to be called. */
struct engine *harness_engine(struct harness *harness, unsigned worker);
/* One burst, from the device that its first frame names. */
void harness_give(struct harness *harness, unsigned worker, const struct frame *frames,
                  unsigned count);
/* Ends the worker's turn: its messages and timers, then its output. True if there was work. */
bool harness_work(struct harness *harness, unsigned worker);
/* Lets time pass in one step, then gives turns to all until none has work. */
void harness_settle(struct harness *harness, uint64_t pause_ms);

/* Gives a packet to its tuple's owner and settles. Returns how many frames left, all in `sent`. */
unsigned harness_send(struct harness *harness, unsigned device, const struct packet_spec *spec);
struct packet_spec harness_sent(const struct harness *harness, unsigned index);
/* Sends a packet, and returns the only one that leaves for it. */
struct packet_spec harness_pass(struct harness *harness, unsigned device,
                                struct packet_spec packet);

struct counters harness_counters(const struct harness *harness);
/* Summed over the services. */
uint64_t harness_events(const struct harness *harness, enum service_event event);
/* All flows. The list lasts until the next call. */
const struct flow_view *harness_flows(struct harness *harness, unsigned *count);
void harness_flush(struct harness *harness, unsigned worker);
/* Skips the thousands of ids that are kept for services, and that none has had. */
uint32_t harness_next_id(const struct harness *harness, uint32_t id);

/* For a harness that has settled: every packet has ended or is held, and only those have mbufs. */
void harness_assert_balanced(const struct harness *harness);
/* Lets every timer run out, and asserts that no flow, port, stub or mbuf is left. */
void harness_assert_drains(struct harness *harness);

/* A number from the environment. */
static inline uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 0) : otherwise;
}
