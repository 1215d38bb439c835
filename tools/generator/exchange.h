/* Sends packets through a device and checks each that comes out. Any fault ends the program. */
#pragma once

#include "flows.h"
#include "link.h"

/* A packet that has been sent and has not yet come out. */
struct flight {
    struct flow *flow; /* NULL once it has */
    uint32_t seq, ack;
    uint8_t flags;
};

struct direction {
    struct frame blank_sent, blank_delivered;
    struct flight flights[RING_SIZE]; /* by IP ID */
    uint16_t next_id;
    unsigned in_flight;
};

struct exchange {
    struct flows flows;
    struct link *links[SIDES];
    unsigned workers; /* the device's; with two, one of them has the generator's CPU */
    struct direction from[SIDES];
    uint32_t forged;
    bool flooding;
    uint64_t packets, send_cycles, idle_cycles;
};

void exchange_init(struct exchange *exchange);

/* These send one batch at a time and wait for it, so that the device works alone. */
void exchange_open(struct exchange *exchange, uint32_t flows);
void exchange_answer(struct exchange *exchange, uint32_t flows);
void exchange_talk(struct exchange *exchange, uint32_t packets);
void exchange_flood(struct exchange *exchange, uint32_t packets);

/* As much as the device takes, with never more in flight than its rings hold. */
void exchange_stream(struct exchange *exchange, uint32_t packets);
