/* Admission under `snat` and `nat64` rules, from inside and from outside. */
#pragma once

#include "destination.h"
#include "mail.h"

/* Takes the packet, and returns true, if a rule claims it. */
bool gateway_admit(struct engine *engine, struct packet *packet,
                   const struct destination *destination);
/* Takes a packet for a pool's port that has no flow. */
void gateway_admit_inbound(struct engine *engine, struct packet *packet, const struct pool *pool);
/* Whether a rule may claim packets between these addresses, whatever their ports. */
bool gateway_covers(const struct engine *engine, const struct tuple *tuple);

/* A step of opening. */
enum drop gateway_mapped(struct engine *engine, struct flow *flow, const struct message *answer);
