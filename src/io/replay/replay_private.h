/* What the files that make up replay share. */
#pragma once

#include "weir/io/replay.h"
#include "weir/io/standalone.h"
#include "weir/net/dissect.h"
#include "weir/policy/ownership.h"

#include "pcap_read.h"

struct source {
    struct capture capture;
    char *label;   /* the file's name, fit for a terminal */
    uint32_t port; /* PORT_NONE for `auto` */
};

struct sink {
    char *path;
    pcap_dumper_t *file;
    uint64_t received, sent;
};

/* Frames from one device that reach the engines together. */
struct burst {
    unsigned device, count, foreign_replies;
    struct rte_mbuf *frames[BURST_MAX];
    uint8_t workers[BURST_MAX];
};

struct replay {
    const struct config *config;
    const struct replay_options *options;
    struct standalone engines;
    struct ownership ownership;
    struct random spray;
    unsigned mtus[DEVICES_MAX];

    struct source *sources;
    struct sink sinks[PORTS_MAX];
    bool precise; /* the outputs have nanoseconds */

    bool started;
    uint64_t start_ns, now_ns;
    struct burst burst;

    bool damaged; /* an input could not be read to its end, as `damage` says */
    struct error damage;
    uint64_t foreign_replies; /* dropped, because they answer another NAT's or server's packets */

    int origin_offset; /* of the mbuf field that says which packet of which file it is */
    uint64_t generated;
};

/* replay_feed.c: gives the engines every packet and all the time between them. */
void replay_feed(struct replay *replay);

/* replay_output.c */
bool record_open(struct replay *replay, struct error *error);
void record_frame(struct replay *replay, unsigned device, const struct rte_mbuf *frame);
void record_flush(struct replay *replay);
bool record_finish(struct replay *replay, struct error *error);
void record_close(struct replay *replay);
void print_summary(const struct replay *replay);

/* replay_trace.c: the last two do nothing without --trace. */
bool trace_start(struct replay *replay, struct error *error);
void trace_arrival(const struct replay *replay, const struct source *source,
                   struct rte_mbuf *frame);
/* For a packet that never reaches an engine. */
void trace_loss(const struct replay *replay, const struct source *source,
                const struct dissection *dissection, enum drop reason);
