/*
 * What would become of a packet. The engine's own code decides: it runs in an understudy, which
 * reads the workers' tables and writes only its own.
 */
#pragma once

#include "weir/engine/inspect.h"

struct forecast {
    enum packet_event fate; /* PACKET_FORWARDED, PACKET_CONSUMED, PACKET_DROPPED or PACKET_HELD */
    enum drop reason;
    const char *note; /* as in an observation */
    unsigned worker;
    uint32_t id; /* of a backend, a service or a rule, or ID_NONE */
    bool cookie; /* the SYN gets one, and the rest follows once the client has answered it */
    bool has_flow, flow_exists;
    struct flow_view flow; /* that exists, or would be opened */

    /* The rest is for PACKET_FORWARDED. */
    uint32_t port;
    bool to_host;
    bool has_neighbor;   /* otherwise it goes to the host, or to the MAC of a flow's client */
    bool neighbor_known; /* otherwise `neighbor` has only its address */
    struct neighbor_view neighbor;
    uint32_t size;
    uint8_t frame[DROP_EXAMPLE_BYTES];
};

struct rehearsal;

/* For the control side. For ICMP, the packet is an echo request unless it has `dst_port`. */
struct rehearsal *rehearsal_create(const struct crew *crew, const struct tuple *tuple,
                                   unsigned port, struct error *error);
void rehearsal_free(struct rehearsal *rehearsal);

/* The worker whose thread must take the next step. False once there is none. */
bool rehearsal_next(const struct rehearsal *rehearsal, unsigned *worker);
/* On that thread, after engine_begin(). The snapshot must stay the same through all steps. */
void rehearsal_step(struct engine *engine, struct rehearsal *rehearsal);
const struct forecast *rehearsal_forecast(const struct rehearsal *rehearsal);
