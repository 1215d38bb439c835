/* What the files that make up replay share. */
#pragma once

#include "weir/io/replay.h"
#include "weir/io/standalone.h"
#include "weir/net/dissect.h"
#include "weir/policy/ownership.h"

#include "pcap_read.h"

struct replay_source {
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
struct replay_burst {
    unsigned device, count, foreign_replies;
    struct rte_mbuf *frames[BURST_MAX];
    uint8_t workers[BURST_MAX];
};

struct tcp_tally {
    uint64_t syns, syn_acks, others; /* but no RSTs, with which weir answers strays */
};

static inline void tally_segment(struct tcp_tally *tally, const struct dissection *dissection)
{
    if (dissection->tcp_flags & TCP_SYN)
        ++*(dissection->tcp_flags & TCP_ACK ? &tally->syn_acks : &tally->syns);
    else
        tally->others += dissection->has_numbers && !(dissection->tcp_flags & TCP_RST);
}

struct replay {
    const struct config *config;
    const struct replay_options *options;
    struct standalone standalone;
    struct ownership ownership;
    struct random spray;
    unsigned mtus[DEVICES_MAX];

    struct replay_source *sources;
    struct sink sinks[PORTS_MAX];
    bool precise; /* the outputs have nanoseconds */

    bool started;
    uint64_t start_ns, now_ns;
    struct replay_burst burst;

    bool damaged; /* an input could not be read to its end, as `damage` says */
    struct error damage;
    uint64_t foreign_replies; /* dropped, because they answer another NAT's or server's packets */
    struct tcp_tally tcp_in, tcp_out;

    int origin_offset; /* of the mbuf field that says which packet of which file it is */
    uint64_t generated;
};

/* replay_feed.c: gives the engines every packet and all the time between them. */
void replay_feed(struct replay *replay);

/* replay_output.c */
bool replay_output_open(struct replay *replay, struct error *error);
void replay_output_frame(struct replay *replay, unsigned device, const struct rte_mbuf *frame);
void replay_output_flush(struct replay *replay);
bool replay_output_finish(struct replay *replay, struct error *error);
void replay_output_close(struct replay *replay);
void replay_print_summary(const struct replay *replay);

/* replay_trace.c: the last two do nothing without --trace. */
bool replay_trace_start(struct replay *replay, struct error *error);
void replay_trace_arrival(const struct replay *replay, const struct replay_source *source,
                          struct rte_mbuf *frame);
/* For a packet that never reaches an engine. */
void replay_trace_loss(const struct replay *replay, const struct replay_source *source,
                       const struct dissection *dissection, enum drop reason);
