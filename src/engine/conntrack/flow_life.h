/* A flow from its record's first use to its last: accounts, timers, eviction and removal. */
#pragma once

#include "engine/core/context.h"
#include "engine/tcp/client_address.h"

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
    return flow->state == STATE_TCP_CONNECTING || client_address_awaits_retry(flow);
}

/* Under direct return the client's FIN is all that is seen, and the answer may be yet to come. */
static inline uint32_t state_timeout_ms(const struct timeouts *timeouts, enum flow_state state,
                                        bool one_way)
{
    uint32_t ms = timeouts->ms[flow_state_timeout(state)];

    if (!one_way || state != STATE_TCP_TIME_WAIT)
        return ms;

    uint32_t half_closed_ms =
        RTE_MIN(timeouts->ms[TIMEOUT_TCP_CLOSE_WAIT], timeouts->ms[TIMEOUT_TCP_ESTABLISHED]);

    return RTE_MAX(ms, half_closed_ms);
}

uint32_t flow_timeout_ms(const struct engine *engine, const struct flow *flow);
uint32_t flow_remaining_ms(const struct engine *engine, const struct flow *flow);

/* Frees the original tuple for a successor. The reply tuple stays, to be inherited or to expire. */
void flow_detach(struct engine *engine, struct flow *flow);
/* The record stays readable until flows_settle(). */
void flow_end(struct engine *engine, struct flow *flow);
/* Also tells the other nodes, unless it has closed. */
void flow_evict(struct engine *engine, struct flow *flow);
/* Also resets both sides of an open TCP connection. */
void flow_abort(struct engine *engine, struct flow *flow);

static inline bool flow_is_running(const struct flow *flow)
{
    return (flow->flags & (FLOW_LIVE | FLOW_PENDING)) == FLOW_LIVE;
}

static inline bool flow_is_established_tcp(const struct flow *flow)
{
    return flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) == CLASS_ESTABLISHED;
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
