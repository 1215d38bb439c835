/*
 * What one worker has with the others. Each ordered pair has a ring for each of the first two:
 *
 *     message.h      requests, their answers, and notices
 *     packet_ring.h  packets that came to the wrong worker
 *     stub.h         which worker has the flow of a tuple that this one owns
 */
#pragma once

#include <rte_ring.h>

#include "engine/core/context.h"

struct handed_packet {
    struct rte_mbuf *frame;
    /* Of a plain datagram, whose mbuf has no metadata. Zero for any other packet. */
    uint16_t size;
    uint8_t port, family;
    uint8_t flags; /* for its metadata */
};

/* For one peer, between two flushes. */
enum { STAGED_MAX = 2 * BURST_MAX };

struct handoff {
    struct peer {
        struct rte_ring *to, *from, *packets_to, *packets_from;
        const struct flow_table *flows;
        const uint32_t *its_packets_done;
        uint32_t unanswered, staged, enqueued;
        /* Ended records whose stubs it may still have, oldest first, through the table's links. */
        uint32_t first_unclaimed, last_unclaimed;
        /* How far into `packets_from` everything has gone out to the devices. The peer reads it. */
        alignas(64) uint32_t packets_done;
    } peers[WORKERS_MAX];
    uint32_t requests_max; /* unanswered, to one peer */
    /* A bit for each peer that has packets staged, packets not yet reported done, ended records. */
    uint64_t staging, taken_from, unclaiming;
    struct stubs {
        struct stub *entries;
        uint32_t capacity, extent, first_free;
    } stubs;
    struct handed_packet staged[WORKERS_MAX][STAGED_MAX];
};
