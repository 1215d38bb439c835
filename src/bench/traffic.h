/* The clients and servers around the rig: what they send, and what they must receive. */
#pragma once

#include "scenario.h"

/* One connection, as its two ends see it. */
struct conversation {
    uint32_t index;
    uint32_t sent[SIDES];         /* sequence numbers used */
    uint32_t shift[SIDES];        /* what weir adds to them */
    uint32_t source, destination; /* on the servers' side, once the first packet is through */
    uint16_t source_port, destination_port;
};

/* A packet on its way. Its tag is its place in the batch. */
struct flight {
    struct conversation *conversation; /* NULL once it has arrived */
    enum side side;
    uint8_t flags;
    uint16_t payload_size;
};

struct traffic {
    struct rig rig;
    struct layout layout;
    uint64_t random;
    struct conversation *conversations; /* room for the table's capacity */
    uint32_t count, cursor;
    struct flight flights[BATCH];
    unsigned flight_count, flights_to[SIDES];
    unsigned handshake_step; /* of the connection that is opening through the SYN proxy */
};

uint32_t traffic_random(struct traffic *traffic);
struct conversation *conversation_create(struct traffic *traffic);
/*
 * Up to `most` different conversations among the first `count`, side by side. Each comes once in a
 * pass, and every pass has a new random order. Only the engine's memory is visited at random.
 */
struct conversation *traffic_next(struct traffic *traffic, uint32_t count, unsigned *most);

/* The packet that this side would send next, and how it should reach the other side. */
struct bench_packet conversation_sends(const struct traffic *traffic,
                                       const struct conversation *conversation, enum side side,
                                       uint8_t flags);
struct bench_packet conversation_delivers(const struct traffic *traffic,
                                          const struct conversation *conversation, enum side side,
                                          uint8_t flags);
/* Takes note of the choices that weir made for a side's first packet, if they are allowed. */
bool conversation_learn(struct traffic *traffic, struct conversation *conversation, enum side side,
                        const struct bench_packet *first);

/* Puts a packet that weir must forward. A conversation may have one in a batch. */
bool traffic_send(struct traffic *traffic, struct conversation *conversation, enum side side,
                  uint8_t flags);
/* Checks one forwarded packet that came out on `side`. */
bool traffic_receive(struct traffic *traffic, enum side side, const struct bench_packet *packet);
/* Fails unless every packet of the batch has been received, and starts the next batch. */
bool traffic_settle(struct traffic *traffic);
bool traffic_compare(struct traffic *traffic, const struct bench_packet *got,
                     const struct bench_packet *wanted);
