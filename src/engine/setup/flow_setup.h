/*
 * Opening a flow takes steps, any of which may be another worker's to answer. Each step goes
 * straight on to the next, and returns DROP_NONE when the last is done, FLOW_SETUP_WAITS when an
 * answer must come first, or the reason for refusing the flow.
 */
#pragma once

#include "engine/handoff/message.h"

#define FLOW_SETUP_WAITS ((enum drop)(DROP_NONE - 1))

/* A SYN, a UDP datagram or an echo request. */
static inline bool flow_setup_is_possible(const struct packet *packet)
{
    return packet_is_syn(packet) || packet->kind == KIND_UDP || packet->kind == KIND_ECHO_REQUEST;
}

/* A pending flow for the packet, or NULL once the packet has been dropped. */
struct flow *flow_setup_begin(struct engine *engine, struct packet *packet, uint32_t id);

/* The worker may be this one. The step that follows depends on the request's kind. */
enum drop flow_setup_ask(struct engine *engine, struct flow *flow, unsigned worker,
                         struct message *request);
/* The last step: makes the tuple the flow's reply, if nobody else has it. */
enum drop flow_setup_take_reply(struct engine *engine, struct flow *flow,
                                const struct tuple *reply);
/* Likewise, for a tuple that this worker has just found free. */
enum drop flow_setup_take_free_reply(struct engine *engine, struct flow *flow,
                                     const struct tuple *reply);
/* The last step for an imported flow, whose reply tuple is in its record already. */
enum drop flow_setup_keep_reply(struct engine *engine, struct flow *flow);
/* Whether a flow that holds the tuple would make way for this one. */
bool flow_setup_may_replace(const struct engine *engine, const struct flow *flow,
                            const struct flow *holder);

/* Acts on what the steps returned. The packet, if there is one in hand, is taken. */
void flow_setup_finish(struct engine *engine, struct flow *flow, struct packet *packet,
                       enum drop verdict);
void flow_setup_resume(struct engine *engine, const struct message *answer);

/* Holds a packet until its flow is open, or has a backend. */
void flow_setup_hold(struct engine *engine, struct flow *flow, struct packet *packet);
