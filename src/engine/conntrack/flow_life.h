/*
 * A flow from its record's first use to its last: counters, timers, eviction and removal. Beside
 * it: flow_event.h, and retired.h for addresses that have left the file.
 */
#pragma once

#include "weir/flow/store.h"

#include "engine/core/copies.h"
#include "flow_event.h"
#include "recovered.h"

enum { SYN_TRIES_MAX = 9, HEADER_TRIES_MAX = 12, WATCH_EVERY_MS = 1000 };

struct conntrack {
    uint32_t host_reserve;
    uint32_t first_ended; /* through the table's links, or WHEEL_NONE */
    uint32_t unanswered_flows;
    uint32_t idle_at;      /* the record at which the next search for an idle flow starts */
    uint64_t none_idle_ms; /* when such a search last found none */
    struct store retired;
    uint64_t retired_changes;
    struct flow_events events;
};

static inline void flow_report(struct worker_ctx *ctx, const struct flow *flow,
                               enum flow_event kind)
{
    struct flow_events *events = &ctx->conntrack->events;

    if (likely(!(events->wanted & 1 << kind)) || events->count == FLOW_EVENTS_MAX)
        return;
    events->items[events->count].flow = flow_number(&ctx->flows, flow);
    events->items[events->count].ref_kind = flow->ref_kind;
    events->items[events->count++].kind = kind;
}

/* A pending flow with its original tuple indexed, or NULL if the table is full. */
struct flow *flow_create_at(struct worker_ctx *ctx, const struct tuple *original,
                            struct hash_slot slot, uint32_t id, enum flow_state state,
                            bool for_host);

static inline struct flow *flow_create(struct worker_ctx *ctx, const struct tuple *original,
                                       uint32_t id, enum flow_state state, bool for_host)
{
    return flow_create_at(ctx, original, flow_table_slot_of(&ctx->flows, original), id, state,
                          for_host);
}

/* Whether flow_create() would find or make room for a flow that is not the host's. */
bool flows_have_room(struct worker_ctx *ctx, enum flow_state state);
/* Moves a pending flow to the account of a rule, or of a backend of its service. */
void flow_assign(struct worker_ctx *ctx, struct flow *flow, uint32_t id, uint32_t parent);
/* It is pending no more, and its timer runs. */
void flow_start(struct worker_ctx *ctx, struct flow *flow);

#define HELD_FOR_FLOW "for its flow to open"

/* Holds a packet until its flow is open, or has a backend. */
void flow_hold(struct worker_ctx *ctx, struct flow *flow, struct packet *packet);

void flow_set_state(struct worker_ctx *ctx, struct flow *flow, enum flow_state state);
void flow_reschedule(struct worker_ctx *ctx, struct flow *flow);

/* The wait before weir repeats a SYN or a PROXY header of its own. */
static inline uint32_t tcp_retry_ms(const struct flow *flow)
{
    return flow->tries <= 1 ? 250 : flow->tries == 2 ? 500 : 1000;
}

static inline bool client_address_awaits_retry(const struct flow *flow)
{
    return flow->flags & FLOW_HEADER_DUE && flow->tries && flow->tries < HEADER_TRIES_MAX &&
           flow_state_class(flow->state) == CLASS_ESTABLISHED;
}

/* Without the SYN proxy, only once its SYN has been repeated. See setup/backend_retry.h. */
static inline bool syn_awaits_retry(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow->state == STATE_TCP_CONNECTING ||
           (flow->state == STATE_TCP_SYN_SENT && flow->tries && flow->tries < SYN_TRIES_MAX &&
            !(flow->flags & FLOW_ONE_WAY) && ctx_status(ctx, flow->id)->retries);
}

/* Its timer is for repeating a SYN or a PROXY header, and not for its timeout. */
static inline bool flow_awaits_retry(const struct worker_ctx *ctx, const struct flow *flow)
{
    return syn_awaits_retry(ctx, flow) || client_address_awaits_retry(flow);
}

/* One that is connecting has a timer of its own, which passes a silent backend over. */
static inline bool flow_is_watched(const struct worker_ctx *ctx, const struct flow *flow)
{
    enum teardown teardown = ctx_status(ctx, flow->id)->teardown;

    return unlikely(teardown) && teardown_for(teardown, flow->protocol) == TEARDOWN_IF_SILENT &&
           flow->state != STATE_TCP_CONNECTING;
}

/* Whether a timer can see that a watched flow's backend is silent. See forward/unanswered.c. */
static inline bool flow_is_watched_by_timer(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow_is_established_tcp(flow) && !(flow->flags & FLOW_ONE_WAY) && !ctx->copies;
}

/* Under direct return the client's FIN is all that is seen, and the answer may be yet to come. */
static inline uint32_t state_timeout_ms(const struct timeouts *timeouts, enum flow_state state,
                                        bool one_way, be16 port)
{
    uint32_t ms = unlikely(timeouts->port_count)
                      ? timeouts_for_port(timeouts, flow_state_timeout(state), ntohs(port))
                      : timeouts->ms[flow_state_timeout(state)];

    if (!one_way || state != STATE_TCP_TIME_WAIT)
        return ms;

    uint32_t half_closed_ms =
        RTE_MIN(timeouts->ms[TIMEOUT_TCP_CLOSE_WAIT], timeouts->ms[TIMEOUT_TCP_ESTABLISHED]);

    return RTE_MAX(ms, half_closed_ms);
}

uint32_t flow_timeout_ms(const struct worker_ctx *ctx, const struct flow *flow);
uint32_t flow_remaining_ms(const struct worker_ctx *ctx, const struct flow *flow);

/* Frees the original tuple for a successor. The reply tuple stays, to be inherited or to expire. */
void flow_detach(struct worker_ctx *ctx, struct flow *flow);
/* The record stays readable until flows_reclaim(). */
void flow_end(struct worker_ctx *ctx, struct flow *flow);
/* Also tells the other nodes. */
void flow_cut_short(struct worker_ctx *ctx, struct flow *flow);
/* Likewise, unless it has closed. */
void flow_evict(struct worker_ctx *ctx, struct flow *flow);

/* Makes ended records free. Not while a burst's lookups or unread events may point at them. */
void flows_reclaim(struct worker_ctx *ctx);
