/*
 * A backend that refuses a new flow, or stays silent, is passed over for the next. The flow gets a
 * new record, and weir sends the client's SYN again from what the old one knew of it.
 *
 * Behind the SYN proxy, a timer repeats weir's own SYN from the start. Without it, that timer is
 * set by the client's first repeat. So a flow that is answered pays for no timer, and a forged SYN
 * that nobody answers draws nothing more.
 */
#pragma once

#include "engine/conntrack/flow_life.h"

/* A backend that has not answered by then is passed over, at the flow's next timer or packet. */
enum { SILENCE_MS = 1500 };

/* backend_retry.c */

/* Whether the flow is one that could still go to another backend. */
bool backend_may_change(const struct worker_ctx *ctx, const struct flow *flow);
/*
 * False if there is no other to try, and then the flow is as it was. Otherwise it has ended, and
 * what it held goes to the next backend. So does `resent`, a client's packet, unless it is NULL.
 */
bool backend_try_next(struct worker_ctx *ctx, struct flow *flow, enum connect_failure cause,
                      struct packet *resent);
enum connect_failure backend_cause_of_silence(struct worker_ctx *ctx, struct flow *flow);
/* Tells the control core of a connection's failure, whether or not another backend is left. */
void backend_report_failure(struct worker_ctx *ctx, const struct flow *flow,
                            enum connect_failure cause);
/* For a connecting flow: tries the next, or else resets the client. */
void backend_pass_over(struct worker_ctx *ctx, struct flow *flow, enum connect_failure cause);
/* For a flow whose SYN awaits a retry. */
void backend_on_timer(struct worker_ctx *ctx, struct flow *flow);

/* backend_watch.c */

/* A service's flow that is not yet established. Its packets go through the next two. */
static inline bool flow_awaits_backend(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (flow_state_class(flow->state) == CLASS_UNANSWERED ||
            flow->state == STATE_TCP_CONNECTING) &&
           ctx->accounts[flow->id].parent != ID_NONE;
}

/* Whether its client has yet to hear from a service that is still there, and so will ask again. */
bool client_will_repeat_syn(const struct worker_ctx *ctx, const struct flow *flow);
/*
 * Whether that repeat should open a new flow, because this one cannot be moved on: its backend has
 * been removed, or it has been restored without its SYN's options.
 */
bool backend_needs_new_flow(const struct worker_ctx *ctx, const struct flow *flow);

/* True if the packet has shown that the backend fails, and has been taken. */
bool backend_watch_takes(struct worker_ctx *ctx, struct flow *flow, enum side side,
                         struct packet *packet);
/* Once a packet from that side has changed the flow's state. */
void backend_watch_progress(struct worker_ctx *ctx, struct flow *flow, enum side side);
