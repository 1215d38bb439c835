#include "dump.h"

#include "weir/engine/inspect.h"

#include "engine/conntrack/flow_life.h"
#include "engine/neighbor/nexthop.h"
#include "engine/pipeline/slowpath.h"

enum { LOOKS_A_PAGE = 1024, FLUSHES_A_PAGE = 32 };

#define READ(value) __atomic_load_n(&(value), __ATOMIC_RELAXED)

static void add_counters(struct counters *sum, const struct engine *engine)
{
    for (size_t i = 0; i < sizeof(*sum) / sizeof(uint64_t); i++)
        ((uint64_t *)sum)[i] += READ(((const uint64_t *)&engine->counters)[i]);
}

void engine_counters(const struct engine *engine, struct counters *counters)
{
    *counters = (struct counters){0};
    add_counters(counters, engine);
}

void engines_counters(const struct engines *engines, struct counters *sum)
{
    *sum = (struct counters){0};
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        add_counters(sum, engines_at(engines, worker));
}

uint64_t counters_dropped(const struct counters *counters)
{
    uint64_t dropped = 0;

    for (unsigned reason = 0; reason < DROP_COUNT; reason++)
        dropped += counters->drops[reason];
    return dropped;
}

struct account engines_account(const struct engines *engines, uint32_t id)
{
    struct account sum = {0};

    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        const struct account *account = &engines_at(engines, worker)->accounts[id];

        for (enum side side = ORIGINAL; side < SIDES; side++) {
            sum.traffic[side].packets += READ(account->traffic[side].packets);
            sum.traffic[side].bytes += READ(account->traffic[side].bytes);
        }
        sum.created += READ(account->created);
        sum.flows += READ(account->flows);
        sum.open += READ(account->open);
        sum.half_open += READ(account->half_open);
        sum.parent |= READ(account->parent);
    }
    return sum;
}

uint64_t engines_service_events(const struct engines *engines, uint32_t id,
                                enum service_event event)
{
    uint64_t sum = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        sum += READ(engines_at(engines, worker)->services[id].events[event]);
    return sum;
}

void engines_forget_service(struct engines *engines, uint32_t id)
{
    for (unsigned worker = 0; id < SERVICE_IDS_MAX && worker < engines_count(engines); worker++)
        engines_at(engines, worker)->services[id] = (struct service_state){0};
}

const void *engine_flow_memory(const struct engine *engine)
{
    return engine->flows.records;
}

struct flow_view flow_view_of(const struct engine *engine, const struct flow *flow)
{
    struct flow_view view = {
        .tuples = {engine_tuple(engine, flow, ORIGINAL), engine_tuple(engine, flow, REPLY)},
        .state = flow->state,
        .id = flow->id,
        .worker = engine->worker,
        .age_ms = (uint32_t)engine->now_ms - flow->created_ms,
        .idle_ms = (uint32_t)engine->now_ms - flow->seen_ms,
        .expires_ms = flow_remaining_ms(engine, flow),
    };

    /* There is no reply tuple: show the backend, at the port that the client asked for. */
    if (flow->flags & FLOW_ONE_WAY) {
        view.tuples[REPLY].src_port = view.tuples[ORIGINAL].dst_port;
        view.tuples[REPLY].dst = view.tuples[ORIGINAL].src;
    }
    return view;
}

void engine_list_flows(struct engine *engine, struct flow_page *page)
{
    uint32_t end = RTE_MIN(engine->flows.extent, page->cursor + LOOKS_A_PAGE);
    unsigned room = page->flush ? FLUSHES_A_PAGE : FLOW_PAGE;

    for (page->count = 0; page->cursor < end && page->count < room; page->cursor++) {
        struct flow *flow = &engine->flows.records[page->cursor];

        if (!flow_is_running(flow))
            continue;
        page->flows[page->count] = flow_view_of(engine, flow);
        if (page->matches && !page->matches(page->context, &page->flows[page->count]))
            continue;
        page->count++;
        if (page->flush)
            flow_abort(engine, flow);
    }
    page->done = page->cursor >= engine->flows.extent;
    dispatch_again(engine);
}

struct neighbor_view hop_view_of(const struct engine *engine, const struct hop *hop)
{
    static const enum neighbor_state states[] = {
        [HOP_RESOLVING] = NEIGHBOR_RESOLVING,
        [HOP_FAILED] = NEIGHBOR_FAILED,
        [HOP_REACHABLE] = NEIGHBOR_REACHABLE,
        [HOP_STATIC] = NEIGHBOR_STATIC,
    };

    return (struct neighbor_view){
        .addr = hop->key.addr,
        .mac = hop_is_unresolved(hop) ? (struct mac){{0}} : hop->dst,
        .port = hop_port(hop),
        .state = states[hop->state],
        .confirmed_ms_ago = (uint32_t)engine->now_ms - hop->confirmed_ms,
    };
}

void engine_list_neighbors(const struct engine *engine, struct neighbor_page *page)
{
    const struct store *store = &engine->hops.store;
    uint32_t end = RTE_MIN(store->extent, page->cursor + FLOW_PAGE);

    for (page->count = 0; page->cursor < end; page->cursor++) {
        const struct hop *hop = store_used_at(store, page->cursor);

        if (hop && hop->state <= HOP_STATIC)
            page->neighbors[page->count++] = hop_view_of(engine, hop);
    }
    page->done = page->cursor >= store->extent;
}

void engine_newer_examples(const struct engine *engine, struct drop_example examples[DROP_COUNT])
{
    for (unsigned reason = 0; reason < DROP_COUNT; reason++)
        if (engine->examples[reason].at_ms > examples[reason].at_ms)
            examples[reason] = engine->examples[reason];
}

void engine_observe_flows(struct engine *engine, flow_observer *observer, void *context)
{
    engine->flow_observer = observer;
    engine->flow_observer_context = context;
}

void flow_tell(const struct engine *engine, const struct flow *flow, bool opened)
{
    struct flow_view view = flow_view_of(engine, flow);

    engine->flow_observer(engine->flow_observer_context, &view, opened);
}
