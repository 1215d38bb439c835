/* Passing a packet along its flow. */
#pragma once

#include "weir/net/build.h"

#include "engine/neighbor/nexthop.h"

/* True if the packet begins something new, in which case the flow has made way for it. */
bool flow_yields(struct engine *engine, struct flow *flow, enum side side,
                 const struct packet *packet);
/* Takes a packet that matched the side. */
void flow_forward(struct engine *engine, struct flow *flow, enum side side, struct packet *packet);

/* Sends a segment of weir's making as if the side had sent it. */
void flow_send_segment(struct engine *engine, struct flow *flow, enum side side,
                       const struct segment *segment, const char *note);
/* Sends a packet that is translated already on to the other side. */
void flow_deliver(struct engine *engine, struct flow *flow, enum side side, struct hop *hop,
                  struct packet *packet, const char *note);

/* Has the side's packets believed only on a port: the given one, or that of a source's route. */
void flow_guard_at(struct flow *flow, enum side side, unsigned port);
void flow_guard(const struct engine *engine, struct flow *flow, enum side side,
                const struct addr *source);

/* Whom an ICMP error seems to come from once it travels `to`. Hidden routers stay hidden. */
struct addr error_sender(const struct packet *error, const struct tuple *to);
