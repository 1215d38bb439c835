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

struct handoff {
    struct peer {
        struct rte_ring *to, *from, *packets_to, *packets_from;
        uint32_t unanswered, staged;
    } peers[WORKERS_MAX];
    uint32_t requests_max; /* unanswered, to one peer */
    uint64_t staging;      /* a bit for each peer that has packets staged */
    struct stubs {
        struct stub *entries;
        uint32_t capacity, extent, first_free;
    } stubs;
    struct handed_packet staged[WORKERS_MAX][BURST_MAX];
};
