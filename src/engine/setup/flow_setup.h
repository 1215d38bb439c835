/*
 * Opening a flow takes steps, any of which may be another worker's to answer. Each step goes
 * straight on to the next, and returns DROP_NONE when the last is done, OPENING_WAITS when an
 * answer must come first, or the reason for refusing the flow.
 */
#pragma once

#include "engine/handoff/message.h"

#define OPENING_WAITS ((enum drop)(DROP_NONE - 1))

/* A SYN, a UDP datagram or an echo request. */
static inline bool opening_is_possible(const struct packet *packet)
{
    return packet_is_syn(packet) || packet->kind == KIND_UDP || packet->kind == KIND_ECHO_REQUEST;
}

/* A pending flow for the packet, or NULL once the packet has been dropped. */
struct flow *opening_begin(struct engine *engine, struct packet *packet, uint32_t id);

/* The worker may be this one. The step that follows depends on the request's kind. */
enum drop opening_ask(struct engine *engine, struct flow *flow, unsigned worker,
                      struct message *request);
/* The last step: makes the tuple the flow's reply, if nobody else has it. */
enum drop opening_take_reply(struct engine *engine, struct flow *flow, const struct tuple *reply);
/* Likewise, for a tuple that this worker has just found free. */
enum drop opening_take_free_reply(struct engine *engine, struct flow *flow,
                                  const struct tuple *reply);
/* The last step for an imported flow, whose reply tuple is in its record already. */
enum drop opening_keep_reply(struct engine *engine, struct flow *flow);
/* Whether a flow that holds the tuple would make way for this one. */
bool opening_may_replace(const struct engine *engine, const struct flow *flow,
                         const struct flow *holder);

/* Acts on what the steps returned. The packet, if there is one in hand, is taken. */
void opening_finish(struct engine *engine, struct flow *flow, struct packet *packet,
                    enum drop verdict);
void opening_resume(struct engine *engine, const struct message *answer);

/* Holds a packet until its flow is open, or has a backend. */
void opening_hold(struct engine *engine, struct flow *flow, struct packet *packet);
