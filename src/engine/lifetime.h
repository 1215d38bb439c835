/* A flow from its record's first use to its last: accounts, timers, eviction and removal. */
#pragma once

#include "introduction.h"
#include "state.h"

/* A pending flow with its original tuple indexed, or NULL if the table is full. */
struct flow *flow_create(struct engine *engine, const struct tuple *original, uint32_t id,
                         enum flow_state state, bool for_host);
/* Whether flow_create() would find or make room for a flow that is not the host's. */
bool flows_have_room(struct engine *engine);
/* Moves a pending flow to the account of a rule, or of a backend of its service. */
void flow_assign(struct engine *engine, struct flow *flow, uint32_t id, uint32_t parent);
/* It is pending no more, and its timer runs. */
void flow_start(struct engine *engine, struct flow *flow);

void flow_set_state(struct engine *engine, struct flow *flow, enum flow_state state);
void flow_reschedule(struct engine *engine, struct flow *flow);

/* Its timer is for repeating a SYN or a PROXY header, and not for its timeout. */
static inline bool flow_awaits_retry(const struct flow *flow)
{
    return flow->state == STATE_TCP_CONNECTING || introduction_awaits_retry(flow);
}

uint32_t flow_timeout_ms(const struct engine *engine, const struct flow *flow);
uint32_t flow_remaining_ms(const struct engine *engine, const struct flow *flow);

/* Frees the original tuple for a successor. The reply tuple stays, to be inherited or to expire. */
void flow_detach(struct engine *engine, struct flow *flow);
/* The record stays readable until flows_settle(). */
void flow_end(struct engine *engine, struct flow *flow);
/* Also resets both sides of an open TCP connection. */
void flow_abort(struct engine *engine, struct flow *flow);

static inline bool flow_is_running(const struct flow *flow)
{
    return (flow->flags & (FLOW_LIVE | FLOW_PENDING)) == FLOW_LIVE;
}

/* Whether what has become of its backend or rule ends it. */
static inline bool flow_is_doomed(const struct engine *engine, const struct flow *flow)
{
    enum fate fate = engine_target(engine, flow->id)->fate;

    return fate == FATE_END || (fate == FATE_FINISH && flow->protocol != IPPROTO_TCP);
}

/* Nothing more will pass, so another flow may have its tuples. */
static inline bool flow_is_over(const struct flow *flow)
{
    /* An imported flow can be closed and pending, and must not end before its answer is in. */
    if (flow->flags & FLOW_PENDING)
        return false;
    return flow->state == STATE_TCP_TIME_WAIT || flow->state == STATE_TCP_CLOSE ||
           (flow->state == STATE_TCP_LAST_ACK && flow->flags & FLOW_DETACHED);
}

/* Makes ended records free. Not while a burst's lookups may still point at them. */
void flows_settle(struct engine *engine);
