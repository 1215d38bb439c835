/*
 * Opening a flow takes steps, any of which may be another worker's to answer. Each step goes
 * straight on to the next, and returns DROP_NONE when the last is done, FLOW_SETUP_WAITS when an
 * answer must come first, or the reason for refusing the flow.
 *
 *     steps.h               the steps themselves: backend, mapping, source port, reply tuple
 *     flow_import_export.h  flows from the state file or a peer, which take the same steps
 *     flow_firewall.h       what the firewall says of the result
 *     backend_retry.h       the same steps again, for a flow that its backend fails
 *     revalidate.h          what a change of the configuration does to those choices
 */
#pragma once

#include "weir/policy/classify.h"

#include "engine/core/prefetch.h"
#include "engine/handoff/message.h"

#define FLOW_SETUP_WAITS ((enum drop)(DROP_NONE - 1))

/* flow_setup.c */

/* A segment that is no SYN opens a flow only by its cookie. */
static inline enum flow_state flow_first_state(const struct classify_key *key)
{
    if (key->kind == KIND_TCP)
        return key->opens ? STATE_TCP_SYN_SENT : STATE_TCP_CONNECTING;
    /* Other protocols have UDP's states and timeout. */
    return key->kind == KIND_ECHO_REQUEST ? STATE_ICMP_UNANSWERED : STATE_UDP_UNANSWERED;
}

/* Why the packet may not open the flow that its verdict calls for. Else DROP_NONE. */
enum drop flow_setup_refusal(const struct worker_ctx *ctx, const struct classify_key *key,
                             const struct verdict *verdict);
/* Takes the steps, for a pending flow that has only its original tuple. */
enum drop flow_setup_begin(struct worker_ctx *ctx, struct flow *flow,
                           const struct classify_key *key, const struct verdict *verdict);
enum drop flow_setup_resume(struct worker_ctx *ctx, struct flow *flow,
                            const struct message *answer);
/* Acts on what the steps returned. Takes the packet, if there is one, unless the flow is open. */
bool flow_setup_finish(struct worker_ctx *ctx, struct flow *flow, struct packet *packet,
                       enum drop verdict);

/* prefetch.c */

/* For a tuple that may open a flow, false if under no NAT rule; and for another worker's messages.
 */
bool snat_prefetch(const struct worker_ctx *ctx, struct prefetches *list,
                   const struct tuple *inside);
void flow_setup_prefetch(const struct worker_ctx *ctx, const struct message *messages,
                         unsigned count);

/* serve.c */

/* Turns a step's request into its answer. */
void flow_setup_serve(struct worker_ctx *ctx, unsigned from, struct message *request);
