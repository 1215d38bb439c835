/*
 * Random conversations through every mode at once, in twin boxes. Hosts answer what reaches them,
 * rightly or not, so flows get into every state and out of it again. Meanwhile time jumps, the
 * configuration changes, links fail and mbufs run out. Every step checks the invariants.
 */
#pragma once

#include "dice.h"
#include "twins.h"

enum { HEARD_MAX = 64, STORM_VLAN = 7 };

struct weather {
    unsigned workers;
    bool online;
    bool cramped; /* tables and pools are tiny */
    bool damages; /* flips bits and cuts frames, so checksums no longer hold */
    uint64_t start_ms;
};

struct storm {
    struct weather weather;
    struct dice dice;
    struct box *twins[TWINS];
    unsigned pace;           /* a burst has about this many frames */
    struct frames bursts[3]; /* from LAN, WAN and the host */
    struct frames heard;     /* what hosts have yet to answer */
    struct frames pieces;
    struct frame joined;
    uint32_t fragment_id;
    uint32_t states_seen; /* a bit for each enum flow_state */
};

struct storm *storm_start(const struct weather *weather, struct dice dice);
void storm_step(struct storm *storm);
/* Asserts that nothing is left once every timer has run out. The storm may then go on. */
void storm_calm(struct storm *storm);
/* Calms it first. */
void storm_stop(struct storm *storm);

/* For whatever plays the hosts, as storm_hosts.c does. */
void storm_arrive(struct storm *storm, struct frame *frame);
bool storm_is_inside(const struct addr *addr);
void hosts_begin_something(struct storm *storm);
void hosts_answer(struct storm *storm, const struct frame *frame);
