#include "dry_run.h"

#include <stdlib.h>

#include "weir/base/alloc.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/hold_queue.h"
#include "engine/handoff/message.h"
#include "engine/neighbor/nexthop.h"

/* Enough for a packet that turns back in as often as it may. */
enum { FLOWS = 32, HOPS = 32 };

/* On the heap, whose pages cost nothing until they are touched. */
struct dry_run {
    struct engine engine;
    struct account accounts[IDS_MAX];
    struct service_state services[SERVICE_IDS_MAX];
    void *memory;
};

struct engine *dry_run_create(int socket)
{
    void *memory = xcalloc(1, sizeof(struct dry_run) + alignof(struct dry_run));
    struct dry_run *whole = RTE_PTR_ALIGN_CEIL(memory, alignof(struct dry_run));
    struct engine *engine = &whole->engine;

    whole->memory = memory;
    engine->accounts = whole->accounts;
    engine->services = whole->services;
    engine->offline = true; /* so that nothing waits for a next hop */
    engine->first_retired = WHEEL_NONE;
    engine->host_reserve = FLOWS;
    engine->requests_max = UINT32_MAX;
    holds_init(&engine->holds);
    if (flow_table_create(&engine->flows, FLOWS, socket, &engine->random) &&
        flow_table_add_ipv6(&engine->flows, socket) &&
        store_create(&engine->hops.store, HOPS, sizeof(struct hop), socket, &engine->random)) {
        hops_init(engine);
        return engine;
    }
    dry_run_free(engine);
    return NULL;
}

void dry_run_free(struct engine *dry_run)
{
    for (unsigned device = 0; device <= HOST_DEVICE; device++)
        rte_pktmbuf_free_bulk(dry_run->outputs[device], dry_run->output_counts[device]);
    holds_free(&dry_run->holds);
    flow_table_free(&dry_run->flows);
    store_free(&dry_run->hops.store);
    free(((struct dry_run *)dry_run)->memory);
}

void dry_run_take_part(struct engine *dry_run, struct engine *live)
{
    /* A worker whose part goes on keeps the choices that it has made in it. */
    if (dry_run->live != live) {
        dry_run->random = live->random;
        dry_run->sweeps = live->sweeps;
    }
    dry_run->live = live;
    dry_run->snapshot = live->snapshot;
    dry_run->now_ms = RTE_MAX(dry_run->now_ms, live->now_ms);
    dry_run->worker = live->worker;
    dry_run->workers = live->workers;
    dry_run->mbufs = live->mbufs;
    dry_run->ownership = live->ownership;
    dry_run->all_accounts = live->all_accounts;
    dry_run->client_key = live->client_key;
    dry_run->cookie_keys = live->cookie_keys;
    dry_run->counters.flows_capacity = flows_have_room(live) ? FLOWS : 0;
}

void dry_run_learn_service(struct engine *dry_run, const struct service *service)
{
    const struct engine *live = dry_run->live;

    dry_run->services[service->id] = live->services[service->id];
    dry_run->accounts[service->id].cursor = live->accounts[service->id].cursor;
    for (uint32_t i = 0; i < service->backend_count; i++) {
        uint32_t id = service->backends[i].id;

        /* Writing a zero would only make the kernel find a page. */
        if (live->accounts[id].cursor)
            dry_run->accounts[id].cursor = live->accounts[id].cursor;
    }
}

struct flow *dry_run_copy_flow(struct engine *dry_run, const struct flow *flow)
{
    struct flow_table *table = &dry_run->flows;
    struct tuple original = engine_tuple(dry_run->live, flow, ORIGINAL);
    struct tuple reply = engine_tuple(dry_run->live, flow, REPLY);
    /* As for the host, because a full table has had room for this one. */
    struct flow *copy = flow_create(dry_run, &original, flow->id, flow->state, true);

    if (!copy)
        return NULL;
    *copy = *flow;
    copy->hops[ORIGINAL] = copy->hops[REPLY] = 0;
    copy->held = 0;
    copy->has_stub = copy->paired = false;
    copy->retired = 0;
    copy->lease_kind = LEASE_NONE;
    if (flow->flags & FLOW_DETACHED)
        flow_unindex(table, copy, ORIGINAL);
    (flow->reply_indexed ? flow_index : flow_set_tuple)(table, copy, REPLY, &reply);
    if (flow_is_running(flow))
        flow_start(dry_run, copy);
    return copy;
}

void dry_run_serve(struct engine *live, unsigned from, struct message *request)
{
    uint64_t *place = &live->accounts[request->id].cursor, cursor = *place;
    struct random random = live->random;
    struct sweeps sweeps = live->sweeps;

    request->dry_run = true;
    message_serve(live, from, request);
    *place = cursor;
    live->random = random;
    live->sweeps = sweeps;
}
