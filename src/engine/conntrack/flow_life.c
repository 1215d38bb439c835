#include "flow_life.h"

#include "engine/core/hold_queue.h"
#include "engine/debug/dump.h"
#include "engine/forward/unanswered.h"
#include "engine/nat/lease.h"
#include "engine/nat/pairing.h"
#include "engine/nat/quarantine.h"
#include "engine/sync/sync.h"
#include "engine/tcp/client_address.h"
#include "engine/tcp/tcp.h"
#include "retired.h"

enum { SETTLES_A_TURN = 1024, IDLE_LOOKS = 32 };

/* Idle flows make way for handshakes, but a flood of those gets only this part of the table. */
enum { UNANSWERED_SHARE = 16 };

/* Health checks and one-packet services open flows far faster than usual timeouts end them. */
enum { BRIEF_TIMEOUT_MS = 15000 };

/* `flows` comes last: once it is zero, the control core may wipe the account for another use. */
static void count_in(struct account *account, enum flow_class class, int step)
{
    account->open += class != CLASS_CLOSED ? step : 0;
    account->half_open += class == CLASS_UNANSWERED ? step : 0;
    __atomic_store_n(&account->flows, account->flows + step, __ATOMIC_RELEASE);
}

static void count_as(struct engine *engine, uint32_t id, enum flow_class class, int step)
{
    struct account *account = &engine->accounts[id];

    if (account->parent)
        count_in(&engine->accounts[account->parent], class, step);
    count_in(account, class, step);
    engine->counters.flows_active += step;
    engine->counters.flows_closed += class == CLASS_CLOSED ? step : 0;
    engine->unanswered_flows += class == CLASS_UNANSWERED ? step : 0;
}

static void count_flow(struct engine *engine, const struct flow *flow, int step)
{
    count_as(engine, flow->id, flow_state_class(flow->state), step);
}

static struct wheel *wheel_of(struct engine *engine, const struct flow *flow)
{
    unsigned class = flow_state_class(flow->state);

    return &engine->flows.wheels[flow->from_host && class == CLASS_UNANSWERED ? HOST_WHEEL : class];
}

/* It stops at the flow that it finds, so that looking again finds the same. */
static uint32_t find_idle_datagram_flow(struct engine *engine)
{
    for (unsigned looks = 0; looks < IDLE_LOOKS && engine->none_idle_ms != engine->now_ms;
         looks++) {
        const struct flow *flow = &engine->flows.records[engine->idle_at];

        if (flow_is_running(flow) && flow->protocol != IPPROTO_TCP && !flow->from_host &&
            (uint32_t)engine->now_ms - flow->seen_ms >= datagram_patience_ms(flow))
            return engine->idle_at;
        engine->idle_at = engine->idle_at + 1 < engine->flows.extent ? engine->idle_at + 1 : 0;
    }
    engine->none_idle_ms = engine->now_ms;
    return WHEEL_NONE;
}

static uint32_t first_to_evict(struct engine *engine)
{
    uint32_t number = wheel_first(&engine->flows.wheels[CLASS_CLOSED]);

    if (number == WHEEL_NONE &&
        engine->unanswered_flows <= engine->counters.flows_capacity / UNANSWERED_SHARE)
        number = find_idle_datagram_flow(engine);
    return number == WHEEL_NONE ? wheel_first(&engine->flows.wheels[CLASS_UNANSWERED]) : number;
}

static bool evict(struct engine *engine, uint32_t number)
{
    if (number == WHEEL_NONE)
        return false;
    flow_end(engine, &engine->flows.records[number]);
    engine->counters.flows_evicted++;
    return true;
}

bool flows_have_room(struct engine *engine)
{
    return engine->counters.flows_active < engine->counters.flows_capacity ||
           first_to_evict(engine) != WHEEL_NONE;
}

static bool make_room_in_reserve(struct engine *engine)
{
    const struct counters *counters = &engine->counters;

    return counters->flows_active < counters->flows_capacity + engine->host_reserve ||
           evict(engine, wheel_first(&engine->flows.wheels[HOST_WHEEL]));
}

/* Evicts until it is below capacity, or a service would take over places in the host's reserve. */
static bool make_room(struct engine *engine, bool for_host)
{
    while (engine->counters.flows_active >= engine->counters.flows_capacity)
        if (!evict(engine, first_to_evict(engine)))
            return for_host && make_room_in_reserve(engine);
    return true;
}

struct flow *flow_create(struct engine *engine, const struct tuple *original, uint32_t id,
                         enum flow_state state, bool for_host)
{
    struct flow *flow = make_room(engine, for_host) ? flow_table_take(&engine->flows) : NULL;

    if (!flow)
        return NULL;
    if (!flow_index(&engine->flows, flow, ORIGINAL, original)) {
        flow_table_give_back(&engine->flows, flow);
        return NULL;
    }
    if (engine->session_sync)
        *share_of(engine, flow) = (struct share){0};
    flow->flags |= FLOW_LIVE | FLOW_PENDING;
    flow->id = id;
    flow->state = state;
    flow->seen_ms = flow->created_ms = engine->now_ms;
    count_flow(engine, flow, 1);
    return flow;
}

void flow_assign(struct engine *engine, struct flow *flow, uint32_t id, uint32_t parent)
{
    enum flow_class class = flow_state_class(flow->state);

    if (parent == ID_NONE)
        count_in(&engine->accounts[flow->id], class, -1);
    flow->id = id;
    engine->accounts[id].parent = parent;
    count_in(&engine->accounts[id], class, 1);
}

uint32_t flow_timeout_ms(const struct engine *engine, const struct flow *flow)
{
    uint32_t limit = state_timeout_ms(engine_target(engine, flow->id)->timeouts, flow->state,
                                      flow->flags & FLOW_ONE_WAY);
    bool open_tcp = flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED;

    if (flow->one_packet || (flow->from_host && flow->id == ID_NONE && !open_tcp))
        limit = RTE_MIN(limit, (uint32_t)BRIEF_TIMEOUT_MS);
    return limit;
}

uint32_t flow_remaining_ms(const struct engine *engine, const struct flow *flow)
{
    uint32_t limit = flow_timeout_ms(engine, flow), idle = (uint32_t)engine->now_ms - flow->seen_ms;

    return idle < limit ? limit - idle : 0;
}

static void schedule(struct engine *engine, struct flow *flow)
{
    uint32_t wait = flow_awaits_retry(flow)        ? tcp_retry_ms(flow)
                    : flow_is_shared(engine, flow) ? sync_wait_ms(engine, flow)
                                                   : flow_remaining_ms(engine, flow);

    /* Eviction goes by the wheel. Were it by timeout, any new SYN would go before old datagrams. */
    if (flow_state_class(flow->state) == CLASS_UNANSWERED)
        wait = RTE_MIN(wait, (uint32_t)BRIEF_TIMEOUT_MS);
    if (flow->lease_kind == LEASE_MAPPING)
        wait = RTE_MIN(wait, lease_wait_ms(engine, flow));
    if (flow_is_watched(engine, flow))
        wait = RTE_MIN(wait, unanswered_wait_ms(engine, flow));
    wheel_insert(wheel_of(engine, flow), flow_number(&engine->flows, flow), engine->now_ms,
                 engine->now_ms + wait);
}

static void unschedule(struct engine *engine, const struct flow *flow)
{
    wheel_remove(wheel_of(engine, flow), flow_number(&engine->flows, flow));
}

void flow_start(struct engine *engine, struct flow *flow)
{
    struct account *account = &engine->accounts[flow->id];

    flow->flags &= ~FLOW_PENDING;
    flow->tries = 0;
    schedule(engine, flow);
    if (unlikely(engine->flow_observer))
        flow_tell(engine, flow, true);
    account->created++;
    /* To its service and the table, a flow that moves on to another backend is the same flow. */
    if (flow->passed)
        return;
    engine->accounts[account->parent].created += account->parent != ID_NONE;
    engine->counters.flows_created++;
}

void flow_reschedule(struct engine *engine, struct flow *flow)
{
    unschedule(engine, flow);
    schedule(engine, flow);
}

void flow_set_state(struct engine *engine, struct flow *flow, enum flow_state state)
{
    const uint32_t *timeouts = engine_target(engine, flow->id)->timeouts->ms;

    /* A timer that comes up early only costs a look, so most changes need not touch the wheel. */
    if (flow_state_class(state) == flow_state_class(flow->state) &&
        timeouts[flow_state_timeout(state)] >= timeouts[flow_state_timeout(flow->state)]) {
        flow->state = state;
        return;
    }
    /* A copy may hear of a change while it is still pending. */
    if (flow_is_running(flow))
        unschedule(engine, flow);
    /* In before out, or for a moment its backend might look drained, and its id free. */
    count_as(engine, flow->id, flow_state_class(state), 1);
    count_flow(engine, flow, -1);
    flow->state = state;
    if (!flow_is_running(flow))
        return;
    if (flow_has_nat_lease(flow))
        lease_update(engine, flow);
    if (unlikely(flow->retired))
        retired_review(engine, flow);
    schedule(engine, flow);
}

void flow_detach(struct engine *engine, struct flow *flow)
{
    if (!(flow->flags & FLOW_DETACHED))
        flow_unindex(&engine->flows, flow, ORIGINAL);
    flow->flags |= FLOW_DETACHED;
}

static bool unclaim(struct engine *engine, struct flow *flow)
{
    struct message notice = {.kind = MESSAGE_UNCLAIM,
                             .flow = flow_number(&engine->flows, flow),
                             .tuple = engine_tuple(engine, flow, REPLY)};

    flow->has_stub = !message_send(engine, ownership_of(engine->ownership, &notice.tuple), &notice);
    return !flow->has_stub;
}

/* Gives back what the flow holds at other workers. False if a full ring leaves some of it to do. */
static bool surrender(struct engine *engine, struct flow *flow)
{
    return (!flow->has_stub || unclaim(engine, flow)) &&
           (!flow->lease_kind || lease_release(engine, flow)) &&
           (!flow->paired || pairing_leave(engine, flow));
}

static void retire(struct engine *engine, uint32_t number)
{
    engine->flows.links[number].next = engine->first_retired;
    engine->first_retired = number;
}

void flow_end(struct engine *engine, struct flow *flow)
{
    if (unlikely(engine->flow_observer) && !(flow->flags & FLOW_PENDING))
        flow_tell(engine, flow, false);
    if (!(flow->flags & FLOW_PENDING))
        unschedule(engine, flow);
    quarantine_flow(engine, flow);
    if (unlikely(flow->retired))
        retired_forget(engine, flow);
    flow_detach(engine, flow);
    if (flow->reply_indexed)
        flow_unindex(&engine->flows, flow, REPLY);
    hold_drop(engine, &flow->held, DROP_FLOW_ENDED);
    count_flow(engine, flow, -1);
    engine->accounts[flow->pool].flows -= flow->pool != ID_NONE;
    flow->flags &= ~FLOW_LIVE;
    surrender(engine, flow);
    retire(engine, flow_number(&engine->flows, flow));
}

void flow_evict(struct engine *engine, struct flow *flow)
{
    if (flow_is_shared(engine, flow) && flow_state_class(flow->state) != CLASS_CLOSED)
        sync_tell(engine, flow, NOTE_END);
    flow_end(engine, flow);
}

void flow_abort(struct engine *engine, struct flow *flow)
{
    if (flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED) {
        tcp_reset(engine, flow, ORIGINAL);
        tcp_reset(engine, flow, REPLY);
    }
    if (flow_is_shared(engine, flow))
        sync_tell(engine, flow, NOTE_END);
    flow_end(engine, flow);
}

void flows_settle(struct engine *engine)
{
    uint32_t *link = &engine->first_retired;

    for (unsigned count = 0; *link != WHEEL_NONE && count < SETTLES_A_TURN; count++) {
        struct flow *flow = &engine->flows.records[*link];
        uint32_t *next = &engine->flows.links[*link].next;

        if (surrender(engine, flow)) {
            *link = *next;
            flow_table_give_back(&engine->flows, flow);
        } else {
            link = next;
        }
    }
}
