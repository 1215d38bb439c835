/* The clients and servers around the testbed: their packets, and checks on what arrives. */
#pragma once

#include <netinet/tcp.h>

#include "conversation.h"
#include "memory.h"
#include "progress.h"
#include "testbed.h"

/* One packet of a conversation. UDP has no flags, so there each is a datagram. */
struct step {
    enum side sender;
    uint8_t flags;
    /* The SYN proxy does not forward it, but sends a packet of its own with these flags. */
    uint8_t answer;
};

enum { OPENING_STEPS = 3 };

/* A packet on its way. Its tag is its place in the batch. */
struct flight {
    struct conversation *conversation; /* NULL once it has arrived */
    struct step step;
    uint16_t payload_size;
};

/* Stands for a set of packets, whatever their order. */
struct digest {
    uint64_t count, sum;
};

struct traffic {
    struct testbed testbed;
    struct layout layout;
    const struct rule_layout *rule; /* of all in `conversations` */
    struct resource_usage at_start;
    uint64_t random;
    struct conversation *conversations;
    uint32_t count, cursor;
    uint64_t begun; /* conversations, with those that are no longer kept */
    struct flight flights[BATCH_MAX];
    unsigned flight_count;
    uint32_t first_index;     /* of the first flight's conversation */
    unsigned due;             /* packets that have yet to come out in this batch */
    struct digest resets_due; /* from weir, when it ends connections */
    unsigned handshake_step;  /* of the connection that is opening during a flood */
};

static inline unsigned traffic_batch(const struct traffic *traffic)
{
    return traffic->testbed.worker_count == TESTBED_WORKERS_MAX ? BATCH_MAX : BATCH;
}

uint32_t traffic_random(struct traffic *traffic);
struct conversation *traffic_begin(struct traffic *traffic);
/* The rule's OPENING_STEPS. */
const struct step *traffic_opening(const struct traffic *traffic);
/*
 * Up to `most` different conversations among the first `count`, side by side. Each comes once in a
 * pass, and every pass has a new random order. Only the engine's memory is visited at random.
 */
struct conversation *traffic_next(struct traffic *traffic, uint32_t count, unsigned *most);

/* A conversation may have one packet in a batch. SYNs for the proxy come first, in order. */
void traffic_send(struct traffic *traffic, struct conversation *conversation, struct step step);
/* Checks a packet that came of traffic_send(). Its context is the traffic. */
testbed_receiver traffic_receive;
bool traffic_compare(struct traffic *traffic, const struct bench_packet *got,
                     const struct bench_packet *wanted);
/* Ends the batch. Fails unless the receiver is content, and all that is due comes out. */
bool traffic_exchange(struct traffic *traffic, testbed_receiver *receiver);
/* For each step, a batch in which the conversations from `first` on take it. */
bool traffic_play(struct traffic *traffic, uint32_t first, const struct step *steps, size_t count);

void digest_add(struct digest *digest, enum side side, const struct bench_packet *packet, int sign);
/* The conversations fall silent, so that weir must reset their ends when it gives them up. */
void traffic_abandon(struct traffic *traffic);
/* Lets time pass, and the workers do what it brings. Only resets may come out. */
bool traffic_wait(struct traffic *traffic, uint64_t microseconds);
