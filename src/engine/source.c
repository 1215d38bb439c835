#include "source.h"

#include "opening.h"
#include "port_search.h"
#include "stub.h"

struct source_search {
    struct port_search place; /* first, so that a probe can get at the rest */
    struct engine *engine;
    const struct flow *flow;
    const struct addr *addresses;
    struct tuple *reply;
    bool has_reserved;
    bool own_only; /* only places whose replies come to this worker, and so need no stub */
};

static void move_reply(const struct source_search *search)
{
    search->reply->dst = search->addresses[search->place.address];
    search->reply->dst_port = htons(search->place.port);
}

static enum vacancy probe(const struct port_search *place)
{
    const struct source_search *search = (const struct source_search *)place;
    const struct engine *engine = search->engine;
    const struct tuple *reply = search->reply;

    move_reply(search);
    if (search->own_only && ownership_of(engine->ownership, reply) != engine->worker)
        return VACANCY_NOT_OURS;
    if (search->has_reserved &&
        snapshot_reserves(engine->snapshot, &reply->dst, reply->protocol, place->port))
        return VACANCY_TAKEN;

    struct match holder = flow_table_find(&engine->flows, reply);

    if (holder.flow)
        return opening_may_replace(engine, search->flow, holder.flow) ? VACANCY_CLOSED
                                                                      : VACANCY_TAKEN;
    return stub_worker(engine, reply) == WORKER_NONE ? VACANCY_FREE : VACANCY_TAKEN;
}

/* A pool too small to divide among the workers is still used to its last port. */
static enum vacancy run(struct source_search *search)
{
    enum vacancy vacancy = port_search_run(search->engine, &search->place);

    if (vacancy == VACANCY_TAKEN && search->own_only) {
        search->own_only = false;
        vacancy = port_search_run(search->engine, &search->place);
    }
    return vacancy;
}

/* Each backend's flows go round the pool in order, so the next place is the longest unused. */
static enum vacancy run_from_cursor(struct source_search *search, uint64_t *cursor)
{
    struct port_search *place = &search->place;

    place->address = *cursor >> 32;
    place->port = (uint32_t)*cursor;
    if (place->address >= place->address_count || !port_range_has(place->ports, place->port))
        port_search_randomise(search->engine, place);

    enum vacancy vacancy = run(search);
    struct port_search next = *place;

    port_search_step(&next);
    *cursor = (uint64_t)next.address << 32 | next.port;
    return vacancy;
}

/* The client's own port if it can be had; else a random one, or the next after a refusal. */
static enum vacancy run_from_wish(struct source_search *search, bool keeps_any_port)
{
    struct port_search *place = &search->place;
    bool own_only = search->own_only;

    place->port = ntohs(search->reply->dst_port);
    if (!search->flow->tries && (keeps_any_port || port_range_has(place->ports, place->port))) {
        search->own_only &= !keeps_any_port;

        enum vacancy vacancy = probe(place);

        if (vacancy >= VACANCY_CLOSED)
            return vacancy;
        search->own_only = own_only;
    }
    if (search->flow->tries && port_range_has(place->ports, place->port))
        port_search_step(place);
    else
        port_search_randomise(search->engine, place);
    return run(search);
}

static const struct pool *pool_of(const struct target *target)
{
    if (target->rule)
        return target->rule->pool;
    return target->service && target->service->options.mode == MODE_FULLNAT ? target->service->pool
                                                                            : NULL;
}

void source_count_port(struct engine *engine, struct flow *flow)
{
    const struct pool *pool = pool_of(engine_target(engine, flow->id));

    if (pool && flow->pool == ID_NONE) {
        flow->pool = pool->id;
        engine->accounts[pool->id].flows++;
    }
}

enum drop source_choose(struct engine *engine, struct flow *flow, struct tuple reply)
{
    const struct target *target = engine_target(engine, flow->id);
    const struct pool *pool = pool_of(target);
    struct addr wished = reply.dst;
    struct source_search search = {
        .place = {.address_count = 1,
                  .ports = pool ? pool->ports : (struct port_range){1024, UINT16_MAX},
                  .probe = probe},
        .engine = engine,
        .flow = flow,
        .addresses = &wished,
        .reply = &reply,
        .has_reserved = pool && pool->has_sites,
        /* No port changes the owner of a ping. After a refusal, this worker's own are known full.
         */
        .own_only = engine->workers > 1 && reply.protocol != IPPROTO_ICMP && !(pool && flow->tries),
    };

    if (flow->id != ID_NONE && !target->rule && !target->service)
        return DROP_FLOW_ENDED;
    if (flow->lease_kind == LEASE_MAPPING || (flow->from_host && flow->id == ID_NONE))
        return flow->tries ? DROP_TUPLE_IN_USE : opening_take_reply(engine, flow, &reply);
    if (pool && target->service) {
        search.addresses = pool->addresses[tuple_family(&reply)];
        search.place.address_count = pool->address_count[tuple_family(&reply)];
    }
    if (!search.place.address_count)
        return DROP_PORTS_EXHAUSTED;

    enum vacancy vacancy = pool && target->service
                               ? run_from_cursor(&search, &engine->accounts[flow->id].cursor)
                               : run_from_wish(&search, !pool);

    if (vacancy == VACANCY_TAKEN)
        return DROP_PORTS_EXHAUSTED;
    source_count_port(engine, flow);
    move_reply(&search);
    return vacancy == VACANCY_FREE ? opening_take_free_reply(engine, flow, &reply)
                                   : opening_take_reply(engine, flow, &reply);
}
