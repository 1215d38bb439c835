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
struct understudy {
    struct engine engine;
    struct account accounts[IDS_MAX];
    struct service_state services[SERVICE_IDS_MAX];
    void *memory;
};

struct engine *understudy_create(int socket)
{
    void *memory = xcalloc(1, sizeof(struct understudy) + alignof(struct understudy));
    struct understudy *whole = RTE_PTR_ALIGN_CEIL(memory, alignof(struct understudy));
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
    understudy_free(engine);
    return NULL;
}

void understudy_free(struct engine *understudy)
{
    for (unsigned device = 0; device <= HOST_DEVICE; device++)
        rte_pktmbuf_free_bulk(understudy->outputs[device], understudy->output_counts[device]);
    holds_free(&understudy->holds);
    flow_table_free(&understudy->flows);
    store_free(&understudy->hops.store);
    free(((struct understudy *)understudy)->memory);
}

void understudy_take_part(struct engine *understudy, struct engine *actual)
{
    /* A worker whose part goes on keeps the choices that it has made in it. */
    if (understudy->actual != actual) {
        understudy->random = actual->random;
        understudy->sweeps = actual->sweeps;
    }
    understudy->actual = actual;
    understudy->snapshot = actual->snapshot;
    understudy->now_ms = RTE_MAX(understudy->now_ms, actual->now_ms);
    understudy->worker = actual->worker;
    understudy->workers = actual->workers;
    understudy->mbufs = actual->mbufs;
    understudy->ownership = actual->ownership;
    understudy->all_accounts = actual->all_accounts;
    understudy->client_key = actual->client_key;
    understudy->cookie_keys = actual->cookie_keys;
    understudy->counters.flows_capacity = flows_have_room(actual) ? FLOWS : 0;
}

void understudy_learn_service(struct engine *understudy, const struct service *service)
{
    const struct engine *actual = understudy->actual;

    understudy->services[service->id] = actual->services[service->id];
    understudy->accounts[service->id].cursor = actual->accounts[service->id].cursor;
    for (uint32_t i = 0; i < service->backend_count; i++) {
        uint32_t id = service->backends[i].id;

        /* Writing a zero would only make the kernel find a page. */
        if (actual->accounts[id].cursor)
            understudy->accounts[id].cursor = actual->accounts[id].cursor;
    }
}

struct flow *understudy_copy_flow(struct engine *understudy, const struct flow *flow)
{
    struct flow_table *table = &understudy->flows;
    struct tuple original = engine_tuple(understudy->actual, flow, ORIGINAL);
    struct tuple reply = engine_tuple(understudy->actual, flow, REPLY);
    /* As for the host, because a full table has had room for this one. */
    struct flow *copy = flow_create(understudy, &original, flow->id, flow->state, true);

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
        flow_start(understudy, copy);
    return copy;
}

void understudy_serve(struct engine *actual, unsigned from, struct message *request)
{
    uint64_t *place = &actual->accounts[request->id].cursor, cursor = *place;
    struct random random = actual->random;
    struct sweeps sweeps = actual->sweeps;

    request->rehearsed = true;
    mail_serve(actual, from, request);
    *place = cursor;
    actual->random = random;
    actual->sweeps = sweeps;
}
