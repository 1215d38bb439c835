/* Creating, counting, timing and ending a flow, and making room in a full table. */
#include "flow_life.h"

#include "engine/core/hold_queue.h"
#include "engine/handoff/stub.h"
#include "engine/nat/nat_ref.h"
#include "engine/nat/pairing.h"
#include "engine/nat/quarantine.h"
#include "journal_marks.h"
#include "retired.h"

enum { RECLAIMS_A_TURN = 1024, IDLE_LOOKS = 32 };

enum { HELD_FOR_FLOW_MAX = 128 };
/* A backend can be silent for seconds. Its flows must leave room for others' first requests. */
enum { CROWDED = HOLD_MAX * 3 / 8, HELD_WHEN_CROWDED_MAX = 2, NEARLY_FULL = HOLD_MAX * 3 / 4 };

/* Idle flows make way for handshakes, but a flood of those gets only this part of the table. */
enum { UNANSWERED_SHARE = 16 };
enum { ROUND_TRIP_MS = 250 };

/* Health checks and one-packet services open flows far faster than usual timeouts end them. */
enum { BRIEF_TIMEOUT_MS = 15000 };

/* `flows` comes last: once it is zero, the control core may wipe the account for another use. */
static void count_in(struct account *account, enum flow_class class, int step)
{
    account->open += class != CLASS_CLOSED ? step : 0;
    account->half_open += class == CLASS_UNANSWERED ? step : 0;
    __atomic_store_n(&account->flows, account->flows + step, __ATOMIC_RELEASE);
}

static void count_as(struct worker_ctx *ctx, uint32_t id, enum flow_class class, int step)
{
    struct account *account = &ctx->accounts[id];

    if (account->parent)
        count_in(&ctx->accounts[account->parent], class, step);
    count_in(account, class, step);
    ctx->counters.flows_active += step;
    ctx->counters.flows_closed += class == CLASS_CLOSED ? step : 0;
    ctx->conntrack->unanswered_flows += class == CLASS_UNANSWERED ? step : 0;
}

static void count_flow(struct worker_ctx *ctx, const struct flow *flow, int step)
{
    count_as(ctx, flow->id, flow_state_class(flow->state), step);
}

static struct wheel *wheel_of(struct worker_ctx *ctx, const struct flow *flow)
{
    unsigned class = flow_state_class(flow->state);

    return &ctx->flows.wheels[flow->from_host && class == CLASS_UNANSWERED ? HOST_WHEEL : class];
}

/* It stops at the flow that it finds, so that looking again finds the same. */
static uint32_t find_idle_datagram_flow(struct worker_ctx *ctx)
{
    for (unsigned looks = 0; looks < IDLE_LOOKS && ctx->conntrack->none_idle_ms != ctx->now_ms;
         looks++) {
        const struct flow *flow = &ctx->flows.records[ctx->conntrack->idle_at];

        if (flow_is_running(flow) && flow->protocol != IPPROTO_TCP && !flow->from_host &&
            flow_surely_idle_ms(ctx, flow) >= datagram_patience_ms(flow))
            return ctx->conntrack->idle_at;
        ctx->conntrack->idle_at =
            ctx->conntrack->idle_at + 1 < ctx->flows.extent ? ctx->conntrack->idle_at + 1 : 0;
    }
    ctx->conntrack->none_idle_ms = ctx->now_ms;
    return WHEEL_NONE;
}

/* Its client takes itself for connected, and the ACK that says so may be on its way. */
static bool has_just_connected(const struct worker_ctx *ctx, const struct flow *flow)
{
    return (flow->state == STATE_TCP_SYN_RECEIVED || flow->state == STATE_TCP_CONNECTING) &&
           (uint32_t)ctx->now_ms - flow->created_ms < ROUND_TRIP_MS;
}

/* For a new flow in `state`. A SYN that is dropped comes again, so it ends no such connection. */
static uint32_t first_to_evict(struct worker_ctx *ctx, enum flow_state state)
{
    uint32_t number = wheel_first(&ctx->flows.wheels[CLASS_CLOSED]);
    bool flooded =
        ctx->conntrack->unanswered_flows > ctx->counters.flows_capacity / UNANSWERED_SHARE;

    if (number == WHEEL_NONE && !flooded)
        number = find_idle_datagram_flow(ctx);
    if (number != WHEEL_NONE)
        return number;
    number = wheel_first(&ctx->flows.wheels[CLASS_UNANSWERED]);
    if (number != WHEEL_NONE && !flooded && flow_state_class(state) == CLASS_UNANSWERED &&
        state != STATE_TCP_CONNECTING && has_just_connected(ctx, &ctx->flows.records[number]))
        return WHEEL_NONE;
    return number;
}

static bool evict(struct worker_ctx *ctx, uint32_t number)
{
    if (number == WHEEL_NONE)
        return false;
    flow_end(ctx, &ctx->flows.records[number]);
    ctx->counters.flows_evicted++;
    return true;
}

bool flows_have_room(struct worker_ctx *ctx, enum flow_state state)
{
    return ctx->counters.flows_active < ctx->counters.flows_capacity ||
           first_to_evict(ctx, state) != WHEEL_NONE;
}

static bool make_room_in_reserve(struct worker_ctx *ctx)
{
    const struct counters *counters = &ctx->counters;

    return counters->flows_active < counters->flows_capacity + ctx->conntrack->host_reserve ||
           evict(ctx, wheel_first(&ctx->flows.wheels[HOST_WHEEL]));
}

/* Evicts until it is below capacity, or a service would take over places in the host's reserve. */
static __rte_noinline bool make_room(struct worker_ctx *ctx, enum flow_state state, bool for_host)
{
    while (ctx->counters.flows_active >= ctx->counters.flows_capacity)
        if (!evict(ctx, first_to_evict(ctx, state)))
            return for_host && make_room_in_reserve(ctx);
    return true;
}

__attribute__((flatten)) struct flow *flow_create_at(struct worker_ctx *ctx,
                                                     const struct tuple *original,
                                                     struct hash_slot slot, uint32_t id,
                                                     enum flow_state state, bool for_host)
{
    bool has_room = likely(ctx->counters.flows_active < ctx->counters.flows_capacity) ||
                    make_room(ctx, state, for_host);
    struct flow *flow = has_room ? flow_table_take(&ctx->flows) : NULL;

    if (!flow)
        return NULL;
    if (!BY_FAMILY(original, flow_index_at, &ctx->flows, flow, ORIGINAL, original, slot)) {
        flow_table_give_back(&ctx->flows, flow);
        return NULL;
    }
    if (ctx->copies)
        *sync_state_of(ctx, flow) = (struct sync_state){.unsynced = !MEMBERSHIP(ctx, complete)};
    flow->flags |= FLOW_LIVE | FLOW_PENDING;
    flow->id = id;
    flow->state = state;
    flow->seen_ms = flow->created_ms = ctx->now_ms;
    count_flow(ctx, flow, 1);
    return flow;
}

void flow_assign(struct worker_ctx *ctx, struct flow *flow, uint32_t id, uint32_t parent)
{
    enum flow_class class = flow_state_class(flow->state);
    uint32_t before = flow->id;

    flow->id = id;
    if (unlikely(ctx->dry_run))
        return;
    if (parent == ID_NONE)
        count_in(&ctx->accounts[before], class, -1);
    ctx->accounts[id].parent = parent;
    count_in(&ctx->accounts[id], class, 1);
}

static __rte_always_inline uint32_t timeout_among(const struct timeouts *timeouts,
                                                  const struct flow *flow)
{
    uint32_t limit = state_timeout_ms(timeouts, flow->state, flow->flags & FLOW_ONE_WAY,
                                      flow_service_port(flow));
    bool open_tcp = flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED;

    if (flow->one_packet || (flow->from_host && flow->id == ID_NONE && !open_tcp))
        limit = RTE_MIN(limit, (uint32_t)BRIEF_TIMEOUT_MS);
    return limit;
}

/* A copy apart, so that the usual one calls nothing and saves no registers. */
static __rte_noinline uint32_t timeout_by_port(const struct timeouts *timeouts,
                                               const struct flow *flow)
{
    return timeout_among(timeouts, flow);
}

uint32_t flow_timeout_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    const struct timeouts *timeouts = ctx_target(ctx, flow->id)->timeouts;

    return unlikely(timeouts->port_count) ? timeout_by_port(timeouts, flow)
                                          : timeout_among(timeouts, flow);
}

uint32_t flow_remaining_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    uint32_t limit = flow_timeout_ms(ctx, flow), idle = flow_idle_ms(ctx, flow);

    return idle < limit ? limit - idle : 0;
}

/* Halfway, which bounds what a node's death can leave untold; then at the last. */
static uint32_t synced_wait_ms(const struct worker_ctx *ctx, const struct flow *flow)
{
    uint64_t timeout = flow_timeout_ms(ctx, flow), untold = untold_ms(ctx, flow);
    uint64_t due = untold < timeout / 2 ? timeout / 2
                   : untold < timeout   ? timeout
                                        : timeout + SYNC_GRACE_MS;

    return due - RTE_MIN(due, untold);
}

static void schedule(struct worker_ctx *ctx, struct flow *flow)
{
    uint32_t wait = flow_awaits_retry(ctx, flow) ? tcp_retry_ms(flow)
                    : flow_is_synced(ctx, flow)  ? synced_wait_ms(ctx, flow)
                                                 : flow_remaining_ms(ctx, flow);

    /* Eviction goes by the wheel. Were it by timeout, any new SYN would go before old datagrams. */
    if (flow_state_class(flow->state) == CLASS_UNANSWERED)
        wait = RTE_MIN(wait, (uint32_t)BRIEF_TIMEOUT_MS);
    if (flow->ref_kind == REF_MAPPING)
        wait = RTE_MIN(wait, nat_ref_wait_ms(ctx, flow));
    /* On the flow's own beat, so that a timer that is set anew puts no look off. */
    if (flow_is_watched(ctx, flow) && flow_is_watched_by_timer(ctx, flow))
        wait = RTE_MIN(wait, WATCH_EVERY_MS -
                                 (ctx->now_ms + flow_number(&ctx->flows, flow)) % WATCH_EVERY_MS);
    wheel_insert(wheel_of(ctx, flow), flow_number(&ctx->flows, flow), ctx->now_ms,
                 ctx->now_ms + wait);
}

static void unschedule(struct worker_ctx *ctx, const struct flow *flow)
{
    wheel_remove(wheel_of(ctx, flow), flow_number(&ctx->flows, flow));
}

__attribute__((flatten)) void flow_start(struct worker_ctx *ctx, struct flow *flow)
{
    struct account *account = &ctx->accounts[flow->id];

    flow->flags &= ~FLOW_PENDING;
    flow->tries = 0;
    schedule(ctx, flow);
    flow_report(ctx, flow, FLOW_EVENT_OPENED);
    journal_note_opening(ctx, flow);
    account->created++;
    /* To its service and the table, a flow that moves on to another backend is the same flow. */
    if (flow->retries)
        return;
    ctx->accounts[account->parent].created += account->parent != ID_NONE;
    ctx->counters.flows_created++;
}

static unsigned hold_limit(const struct worker_ctx *ctx, const struct flow *flow)
{
    uint32_t held = ctx->holds.mbufs;

    if (flow->flags & FLOW_PENDING || held < CROWDED)
        return HELD_FOR_FLOW_MAX;
    return held < NEARLY_FULL ? HELD_WHEN_CROWDED_MAX : 0;
}

void flow_hold(struct worker_ctx *ctx, struct flow *flow, struct packet *packet)
{
    hold_add(ctx, &flow->held, hold_limit(ctx, flow), packet->mbuf, HELD_FOR_FLOW);
}

void flow_reschedule(struct worker_ctx *ctx, struct flow *flow)
{
    unschedule(ctx, flow);
    schedule(ctx, flow);
}

void flow_set_state(struct worker_ctx *ctx, struct flow *flow, enum flow_state state)
{
    const struct timeouts *timeouts = ctx_target(ctx, flow->id)->timeouts;

    /* A timer that comes up early only costs a look, so most changes need not touch the wheel. */
    if (flow_state_class(state) == flow_state_class(flow->state) &&
        timeouts->ms[flow_state_timeout(state)] >= timeouts->ms[flow_state_timeout(flow->state)] &&
        likely(!timeouts->port_count)) {
        flow->state = state;
        journal_note_change(ctx, flow);
        return;
    }
    /* A copy may hear of a change while it is still pending. */
    if (flow_is_running(flow))
        unschedule(ctx, flow);
    /* In before out, or for a moment its backend might look drained, and its id free. */
    count_as(ctx, flow->id, flow_state_class(state), 1);
    count_flow(ctx, flow, -1);
    flow->state = state;
    if (!flow_is_running(flow))
        return;
    journal_note_change(ctx, flow);
    if (flow_has_nat_ref(flow))
        nat_ref_update(ctx, flow);
    if (unlikely(flow->retired))
        retired_review(ctx, flow);
    schedule(ctx, flow);
}

void flow_detach(struct worker_ctx *ctx, struct flow *flow)
{
    if (!(flow->flags & FLOW_DETACHED))
        flow_unindex(&ctx->flows, flow, ORIGINAL);
    flow->flags |= FLOW_DETACHED;
}

static bool unclaim(struct worker_ctx *ctx, struct flow *flow)
{
    struct message notice = {.kind = MESSAGE_UNCLAIM,
                             .flow = flow_number(&ctx->flows, flow),
                             .tuple = ctx_tuple(ctx, flow, REPLY)};

    flow->has_stub = !message_notify(ctx, ctx->flows.links[notice.flow].previous, &notice);
    return !flow->has_stub;
}

/* Gives back what the flow holds at other workers. False if a full ring leaves some of it to do. */
static bool release_remote(struct worker_ctx *ctx, struct flow *flow)
{
    return (!flow->has_stub || unclaim(ctx, flow)) &&
           (!flow->ref_kind || nat_ref_release(ctx, flow)) &&
           (!flow->paired || pairing_leave(ctx, flow));
}

/* An ended record's `previous` link names the worker that had its stub. */
static void retire(struct worker_ctx *ctx, const struct flow *flow)
{
    uint32_t number = flow_number(&ctx->flows, flow);
    unsigned worker =
        flow->has_stub ? ownership_of(ctx->ownership, (struct tuple[]){ctx_tuple(ctx, flow, REPLY)})
                       : WORKER_NONE;

    ctx->flows.links[number] = (struct link){ctx->conntrack->first_ended, worker};
    ctx->conntrack->first_ended = number;
}

void flow_end(struct worker_ctx *ctx, struct flow *flow)
{
    if (!(flow->flags & FLOW_PENDING)) {
        flow_report(ctx, flow, FLOW_EVENT_ENDED);
        journal_note_end(ctx, flow);
        unschedule(ctx, flow);
    }
    quarantine_flow(ctx, flow);
    if (unlikely(flow->retired))
        retired_forget(ctx, flow);
    flow_detach(ctx, flow);
    if (flow->reply_indexed)
        flow_unindex(&ctx->flows, flow, REPLY);
    hold_drop(ctx, &flow->held, DROP_FLOW_ENDED);
    count_flow(ctx, flow, -1);
    ctx->accounts[flow->pool].flows -= flow->pool != ID_NONE;
    flow->flags &= ~FLOW_LIVE;
    retire(ctx, flow);
    release_remote(ctx, flow);
}

void flow_cut_short(struct worker_ctx *ctx, struct flow *flow)
{
    if (flow_is_synced(ctx, flow) && !(flow->flags & FLOW_DETACHED))
        flow_report(ctx, flow, FLOW_EVENT_CUT_SHORT);
    flow_end(ctx, flow);
}

void flow_evict(struct worker_ctx *ctx, struct flow *flow)
{
    (flow_state_class(flow->state) == CLASS_CLOSED ? flow_end : flow_cut_short)(ctx, flow);
}

void flows_reclaim(struct worker_ctx *ctx)
{
    uint32_t *link = &ctx->conntrack->first_ended;

    for (unsigned count = 0; *link != WHEEL_NONE && count < RECLAIMS_A_TURN; count++) {
        uint32_t number = *link;
        struct flow *flow = &ctx->flows.records[number];
        struct link *own = &ctx->flows.links[number];

        if (!release_remote(ctx, flow)) {
            link = &own->next;
            continue;
        }
        *link = own->next;
        if (own->previous == WORKER_NONE)
            flow_table_give_back(&ctx->flows, flow);
        else
            stub_await_removal(ctx, own->previous, number);
    }
    if (ctx->handoff->unclaiming)
        stubs_reclaim_records(ctx);
}
