/*
 * Random conversations through every mode at once, in a differential pair. Hosts answer what
 * reaches them, rightly or not, so flows get into every state and out of it again. Meanwhile time
 * jumps, the configuration changes, links fail and mbufs run out. Every step checks the invariants.
 */
#pragma once

#include "diff_pair.h"
#include "rng.h"

enum { HEARD_MAX = 64, TRAFFIC_VLAN = 7 };

struct conditions {
    unsigned workers;
    bool online;
    bool cramped; /* tables and pools are tiny */
    bool damages; /* flips bits and cuts frames, so checksums no longer hold */
    bool traced;  /* the fast paths run under a trace, which must show what the slow path's does */
    bool settles; /* after each frame, so that stubs' workers may forward replies */
    uint64_t start_ms;
};

struct traffic {
    struct conditions conditions;
    struct rng rng;
    struct harness *pair[PAIR_SIZE];
    unsigned pace;           /* a burst has about this many frames */
    struct frames bursts[3]; /* from LAN, WAN and the host */
    struct frames heard;     /* what hosts have yet to answer */
    struct frames pieces;
    struct frame joined;
    struct packet_spec syns[16]; /* recent ones, to be repeated */
    uint32_t fragment_id;
    uint32_t states_seen; /* a bit for each enum flow_state */
};

struct traffic *traffic_start(const struct conditions *conditions, struct rng rng);
void traffic_step(struct traffic *traffic);
/* Asserts that nothing is left once every timer has run out. The traffic may then go on. */
void traffic_drain(struct traffic *traffic);
/* Calms it first. */
void traffic_stop(struct traffic *traffic);

/* For whatever plays the hosts, as random_hosts.c does. */
void traffic_arrive(struct traffic *traffic, struct frame *frame);
bool traffic_is_inside(const struct addr *addr);
void hosts_begin_something(struct traffic *traffic);
void hosts_answer(struct traffic *traffic, const struct frame *frame);
