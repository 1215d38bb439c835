#include "lifetime.h"

#include "introduction.h"
#include "ledger.h"
#include "mail.h"
#include "sharing.h"
#include "synproxy.h"
#include "tcp.h"
#include "view.h"

/* A turn's timers and its review each get so many looks at flows. An ending counts as several. */
enum { LOOKS_A_TURN = 96, LOOKS_AN_ENDING = 4, SETTLES_A_TURN = 1024 };

/* Health checks and one-packet services open flows far faster than their usual timeouts end them.
 */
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

static uint32_t first_to_evict(struct engine *engine)
{
    uint32_t number = WHEEL_NONE;

    for (enum flow_class class = CLASS_CLOSED; class != CLASS_ESTABLISHED && number == WHEEL_NONE;
         class += 1)
        number = wheel_first(&engine->flows.wheels[class]);
    return number;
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
    if (engine->sharing)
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
    uint32_t limit = engine_target(engine, flow->id)->timeouts->ms[flow_state_timeout(flow->state)];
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

static bool awaits_retry(const struct flow *flow)
{
    return flow->state == STATE_TCP_CONNECTING || introduction_awaits_retry(flow);
}

static void schedule(struct engine *engine, struct flow *flow)
{
    uint32_t wait = awaits_retry(flow)             ? tcp_retry_ms(flow)
                    : flow_is_shared(engine, flow) ? sharing_wait_ms(engine, flow)
                                                   : flow_remaining_ms(engine, flow);

    /* Eviction goes by the wheel. Were it by timeout, any new SYN would go before old datagrams. */
    if (flow_state_class(flow->state) == CLASS_UNANSWERED)
        wait = RTE_MIN(wait, (uint32_t)BRIEF_TIMEOUT_MS);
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
    if (flow_is_running(flow))
        schedule(engine, flow);
}

void flow_detach(struct engine *engine, struct flow *flow)
{
    if (!(flow->flags & FLOW_DETACHED))
        flow_unindex(&engine->flows, flow, ORIGINAL);
    flow->flags |= FLOW_DETACHED;
}

static bool tell(struct engine *engine, unsigned worker, struct message *notice)
{
    if (!mail_is_own(engine, worker))
        return mail_notify(engine, worker, notice);
    mail_serve(engine, worker, notice);
    return true;
}

/* Gives back what the flow holds at other workers. False if a full ring leaves some of it to do. */
static bool surrender(struct engine *engine, struct flow *flow)
{
    if (!flow->has_stub && !flow->lease_kind)
        return true;

    struct message notice = {.kind = MESSAGE_UNCLAIM,
                             .flow = flow_number(&engine->flows, flow),
                             .tuple = engine_tuple(engine, flow, REPLY)};

    if (flow->has_stub && !tell(engine, ownership_of(engine->ownership, &notice.tuple), &notice))
        return false;
    flow->has_stub = false;
    notice =
        (struct message){.kind = MESSAGE_RELEASE,
                         .lease_kind = flow->lease_kind,
                         .lease = flow->lease,
                         .tuple = engine_tuple(engine, flow, flow->inbound ? ORIGINAL : REPLY)};
    if (flow->lease_kind && !tell(engine, flow->lease.worker, &notice))
        return false;
    flow->lease_kind = LEASE_NONE;
    return true;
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

void flow_abort(struct engine *engine, struct flow *flow)
{
    if (flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED) {
        tcp_reset(engine, flow, ORIGINAL);
        tcp_reset(engine, flow, REPLY);
    }
    if (flow_is_shared(engine, flow))
        sharing_tell(engine, flow, NOTE_END);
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

static void on_timer(struct engine *engine, struct flow *flow)
{
    if (flow->state == STATE_TCP_CONNECTING) {
        synproxy_retry(engine, flow);
    } else if (introduction_awaits_retry(flow)) {
        introduction_send(engine, flow);
    } else if (flow_is_shared(engine, flow) ? sharing_renew(engine, flow)
                                            : flow_remaining_ms(engine, flow) > 0) {
        flow_reschedule(engine, flow);
    } else {
        engine->counters.flows_expired++;
        if (engine_target(engine, flow->id)->reset_on_timeout &&
            sharing_judges_idleness(engine, flow))
            flow_abort(engine, flow);
        else
            flow_end(engine, flow);
    }
}

static unsigned looks_spent_on(const struct flow *flow)
{
    return flow->flags & FLOW_LIVE ? 1 : LOOKS_AN_ENDING;
}

/* For a slot's records from `first` on, so that their cache misses overlap. Returns how many. */
static unsigned prefetch_due(struct engine *engine, uint32_t first)
{
    const struct flow_table *table = &engine->flows;
    const struct flow *due[LOOKS_A_TURN / LOOKS_AN_ENDING];
    unsigned count = 0;

    for (uint32_t at = first; at < table->size && count < RTE_DIM(due);
         at = table->links[at].next) {
        due[count++] = &table->records[at];
        __builtin_prefetch(&table->records[at], 1);
        __builtin_prefetch((const char *)&table->records[at] + RTE_CACHE_LINE_MIN_SIZE, 1);
    }
    for (unsigned i = 0; i < count; i++) {
        for (enum side side = ORIGINAL; side < SIDES; side++) {
            struct tuple tuple = engine_tuple(engine, due[i], side);

            flow_table_prefetch(table, &tuple);
        }
    }
    return count;
}

/* So that expiry keeps up with a saturated worker, flows that have just opened pay for endings. */
static unsigned looks_for_timers(struct engine *engine)
{
    uint64_t opened = engine->counters.flows_created - engine->created_before;

    engine->created_before = engine->counters.flows_created;
    return RTE_MIN(LOOKS_A_TURN + opened * LOOKS_AN_ENDING, (uint64_t)BURST_MAX * LOOKS_AN_ENDING);
}

static bool expire_some(struct engine *engine)
{
    unsigned allowed = looks_for_timers(engine), spent = 0;

    /* Each wheel comes first in its turn, so that a flood of one kind starves no other. */
    for (unsigned i = 0; i < FLOW_WHEELS; i++) {
        struct wheel *wheel = &engine->flows.wheels[(engine->now_ms + i) % FLOW_WHEELS];
        uint32_t number;

        for (unsigned prefetched = 0;
             spent < allowed && (number = wheel_due(wheel, engine->now_ms)) != WHEEL_NONE;
             prefetched--) {
            if (prefetched == 0)
                prefetched = prefetch_due(engine, number);
            on_timer(engine, &engine->flows.records[number]);
            spent += looks_spent_on(&engine->flows.records[number]);
        }
    }
    return spent > 0;
}

static void review(struct engine *engine, struct flow *flow)
{
    enum fate fate = engine_target(engine, flow->id)->fate;
    bool ends = fate == FATE_END || (fate == FATE_FINISH && flow->protocol != IPPROTO_TCP);

    if (fate == FATE_END && flow->state == STATE_TCP_CONNECTING)
        synproxy_pass_over(engine, flow);
    else if (ends && sharing_judges_fate(engine, flow))
        flow_abort(engine, flow);
    else if (ends && flow->protocol != IPPROTO_TCP)
        flow_end(engine, flow);
    else if (!awaits_retry(flow))
        flow_reschedule(engine, flow);
}

void flows_review(struct engine *engine)
{
    engine->sweep_left = engine->flows.extent;
    engine->sweep_extent = engine->flows.extent;
}

static bool review_some(struct engine *engine)
{
    unsigned spent = 0;

    /* A new review goes on from where the last one was, so that frequent changes starve no flow. */
    for (; engine->sweep_left && spent < LOOKS_A_TURN; engine->sweep_left--) {
        if (engine->sweep_at >= engine->sweep_extent)
            engine->sweep_at = 0;

        struct flow *flow = &engine->flows.records[engine->sweep_at++];
        bool running = flow_is_running(flow);

        if (running)
            review(engine, flow);
        spent += running ? looks_spent_on(flow) : 1;
    }
    return spent > 0;
}

bool flows_work(struct engine *engine)
{
    bool worked = review_some(engine);

    worked |= expire_some(engine);
    flows_settle(engine);
    return worked;
}

uint64_t flows_next_ms(const struct engine *engine)
{
    uint64_t next = engine->sweep_left ? engine->now_ms : UINT64_MAX;

    for (unsigned i = 0; i < FLOW_WHEELS; i++)
        next = RTE_MIN(next, wheel_next_ms(&engine->flows.wheels[i]));
    return next;
}
