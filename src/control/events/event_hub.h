/* The subscribers to flows and packets, and how fast packets are being dropped. */
#pragma once

#include <event2/event.h>

#include "weir/engine/inspect.h"

#include "subscribers.h"

enum { DROP_SAMPLES = 5 };

struct drop_sample {
    uint64_t at_ms;
    uint64_t drops[DROP_COUNT];
};

struct event_hub {
    struct subscribers flow_subscribers, packet_subscribers;
    /* The last number that each slot of the second has given to a packet. It never starts over. */
    uint32_t packet_numbers[SUBSCRIBER_SLOTS];
    int mark_offset; /* of what a traced packet carries in its mbuf; zero until one is traced */

    const struct engines *engines;
    unsigned oldest;
    struct drop_sample samples[DROP_SAMPLES];
};

/* For free(). */
struct event_hub *event_hub_create(const struct engines *engines);
/* Call it once a second. */
void event_hub_sample_drops(struct event_hub *event_hub);

/* Whether every subscriber has been given all from before a time of clock_ns(). */
bool event_hub_has_read(const struct event_hub *event_hub, uint64_t at_ns);
/* Packets a second over the last few seconds, given the reason's count now. */
double event_hub_drop_rate(const struct event_hub *event_hub, enum drop reason, uint64_t count);

/* A count that has gone back, as that of an id in new hands, has no rate. */
static inline double per_second(uint64_t then, uint64_t now, uint64_t elapsed_ms)
{
    return now > then && elapsed_ms ? (double)(now - then) * 1000 / (double)elapsed_ms : 0;
}
