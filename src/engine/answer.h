/* What weir says by itself to a packet's sender. None of it is larger than RFC 1812 allows. */
#pragma once

#include "weir/net/build.h"

#include "hop.h"

/* By route, else to the MAC that sent it. `to_sender` skips the route. */
struct hop *answer_hop(struct engine *engine, const struct packet *packet, bool to_sender);

/* These leave the packet to the caller. An ICMP error, at a limited rate. */
void answer_complain(struct engine *engine, const struct packet *packet,
                     enum icmp_complaint complaint, uint32_t mtu);
/* A RST, at a limited rate, for a segment that has no flow. */
void answer_stray(struct engine *engine, const struct packet *packet, bool to_sender);
/* A RST or "port unreachable", for a packet that may not open one. */
void answer_refuse(struct engine *engine, const struct packet *packet, bool to_sender);

/* Turns the packet into its echo reply and sends that. */
void answer_ping(struct engine *engine, struct packet *packet, bool to_sender);
