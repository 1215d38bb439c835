/* Chooses the address and port that a flow leaves from, where no mapping has settled them. */
#include "weir/policy/pool_pairing.h"

#include "engine/conntrack/flow_life.h"
#include "engine/handoff/stub.h"
#include "engine/nat/full_address.h"
#include "engine/nat/nat_ref.h"
#include "engine/nat/pairing.h"
#include "engine/nat/port_search.h"
#include "engine/nat/quarantine.h"
#include "steps.h"

struct source_search {
    struct port_search place;
    struct worker_ctx *ctx;
    struct flow *flow;          /* NULL in a search for another worker */
    const struct tuple *client; /* likewise */
    const struct addr *addresses;
    struct tuple *reply;
    bool has_reserved;
    bool takes_stubs; /* as a last resort, unless they are the asker's own */
    unsigned asker;
    unsigned owner; /* only places whose replies come to this worker, unless WORKER_NONE */
};

static void move_reply(const struct source_search *search)
{
    search->reply->dst = search->addresses[search->place.address];
    tuple_set_ports(search->reply, search->reply->src_port, htons(search->place.port));
}

/* The counts are this worker's, so the margin is wide. */
static uint32_t rank_as_unfair(const struct source_search *search, const struct flow *holder)
{
    uint32_t theirs = pairing_flows(search->ctx, holder);

    return search->flow && search->flow->paired && flow_is_running(holder) &&
                   holder->pool != ID_NONE && !flow_is_established_tcp(holder) &&
                   theirs > FAIR_SHARE_MIN &&
                   theirs > 2 * pairing_flows(search->ctx, search->flow) + 1
               ? port_rank(RANK_UNFAIR, theirs)
               : 0;
}

static enum port_status probe_holder(const struct source_search *search, const struct flow *holder,
                                     uint32_t *rank)
{
    if (search->flow && reply_may_replace(search->ctx, search->flow, holder))
        return PORT_CLOSED;
    *rank = nat_ref_rank_as_victim(search->ctx, holder);
    *rank = *rank ? *rank : rank_as_unfair(search, holder);
    return *rank ? PORT_LAST_RESORT : PORT_TAKEN;
}

static inline enum port_status probe(struct port_search *place)
{
    const struct source_search *search = container_of(place, const struct source_search, place);
    const struct worker_ctx *ctx = search->ctx;
    const struct tuple *reply = search->reply;

    move_reply(search);
    if (search->owner != WORKER_NONE && ownership_of(ctx->ownership, reply) != search->owner)
        return PORT_NOT_OURS;
    if (search->has_reserved &&
        snapshot_reserves(ctx->snapshot, &reply->dst, reply->protocol, place->port))
        return PORT_TAKEN;

    struct match holder = flow_table_find(&ctx->flows, reply);

    if (holder.flow)
        return probe_holder(search, holder.flow, &place->rank);

    unsigned elsewhere = stub_worker(ctx, reply);

    if (elsewhere != WORKER_NONE) {
        place->rank = port_rank(RANK_ELSEWHERE, 0);
        return search->takes_stubs && elsewhere != search->asker ? PORT_LAST_RESORT : PORT_TAKEN;
    }

    uint32_t left_ms = quarantine_left_ms(search->ctx, reply, PORT_OF_FLOW, search->client);

    if (!left_ms)
        return PORT_FREE;
    place->rank = quarantine_rank(left_ms);
    return PORT_LAST_RESORT;
}

static uint64_t space(const struct port_search *place)
{
    const struct source_search *search = container_of(place, const struct source_search, place);
    const struct tuple *reply = search->reply;
    const uint64_t words[] = {search->addresses->halves[0],
                              search->addresses->halves[1],
                              place->address_count,
                              place->ports.first,
                              reply->src.halves[0],
                              reply->src.halves[1],
                              reply->protocol,
                              reply->protocol == IPPROTO_ICMP ? 0 : reply->src_port,
                              search->owner};

    return siphash(&(struct hash_key){0}, words, sizeof(words));
}

/* This worker's own places need no stub. When they are gone, the others' are tried in turn. */
static enum port_status run_lap(struct source_search *search)
{
    const struct worker_ctx *ctx = search->ctx;
    enum port_status status = port_search_run(search->ctx, &search->place);

    while (status == PORT_TAKEN && search->owner != WORKER_NONE) {
        search->owner = (search->owner + 1) % ctx->workers;
        if (search->owner == ctx->worker)
            break;
        status = port_search_run(search->ctx, &search->place);
    }
    return status;
}

static uint64_t space_of_all_workers(const struct source_search *search)
{
    struct source_search all = *search;

    all.owner = WORKER_NONE;
    return space(&all.place);
}

static void allow_last_resort(struct source_search *search)
{
    search->flow->last_resort = search->place.takes_last_resort = search->takes_stubs = true;
}

/* No worker has a free place, so the second lap settles for less. */
static enum port_status run_second_lap(struct source_search *search)
{
    if (search->place.takes_last_resort || search->owner == WORKER_NONE)
        return PORT_TAKEN;
    port_search_note_crowded(search->ctx, space_of_all_workers(search));
    /* A free port on another address costs nobody a flow. */
    if (search->place.has_others)
        return PORT_TAKEN;
    allow_last_resort(search);
    return run_lap(search);
}

static enum port_status run(struct source_search *search)
{
    if (!search->flow->tries && search->owner != WORKER_NONE &&
        port_search_is_crowded(search->ctx, space_of_all_workers(search))) {
        if (search->place.has_others)
            return port_search_run(search->ctx, &search->place);
        allow_last_resort(search);
    }

    enum port_status status = run_lap(search);

    return status == PORT_TAKEN ? run_second_lap(search) : status;
}

/* Of one address. See port_cursor.c. */
static enum port_status run_from_cursor(struct source_search *search)
{
    struct port_search *place = &search->place;

    move_reply(search);

    uint16_t *cursor = port_cursor_of(search->ctx, search->flow, search->reply);

    place->port = *cursor;
    if (!port_range_has(place->ports, place->port))
        port_search_randomise(search->ctx, place);

    enum port_status status = probe(place) == PORT_FREE ? PORT_FREE : run(search);
    struct port_search next = *place;

    port_search_step(&next);
    if (!search->ctx->dry_run)
        *cursor = next.port;
    return status;
}

/* The client's own port if it can be had; else a random one. */
static enum port_status run_from_preferred(struct source_search *search, bool keeps_any_port)
{
    struct port_search *place = &search->place;
    unsigned owner = search->owner;

    place->port = ntohs(search->reply->dst_port);
    if (!search->flow->tries && (keeps_any_port || port_range_has(place->ports, place->port))) {
        if (keeps_any_port)
            search->owner = WORKER_NONE;

        enum port_status status = probe(place);

        if (status >= PORT_CLOSED)
            return status;
        search->owner = owner;
    }
    port_search_randomise(search->ctx, place);
    return run(search);
}

/* The worker that refused a claim has named a vacant place of its own, unless it has none. */
static enum port_status run_from_answer(struct source_search *search)
{
    struct worker_ctx *ctx = search->ctx;
    struct port_search *place = &search->place;
    struct tuple refused = ctx_tuple(ctx, search->flow, REPLY);

    place->port = ntohs(search->reply->dst_port);
    while (place->address + 1 < place->address_count &&
           !addr_equal(&search->addresses[place->address], &search->reply->dst))
        place->address++;
    if (!port_range_has(place->ports, place->port))
        port_search_randomise(ctx, place);
    if (search->owner != WORKER_NONE)
        search->owner = ownership_of(ctx->ownership, &refused);
    if (!tuple_equal(&refused, search->reply)) {
        enum port_status status = probe(place);

        return status > PORT_TAKEN ? status : run(search);
    }
    if (search->owner == WORKER_NONE)
        return PORT_TAKEN;
    search->owner = (search->owner + 1) % ctx->workers;
    return search->owner == ctx->worker ? run_second_lap(search) : run(search);
}

static const struct pool *pool_of(const struct target *target)
{
    if (target->rule)
        return target->rule->pool;
    return target->service && target->service->options.mode == MODE_FULLNAT ? target->service->pool
                                                                            : NULL;
}

void source_count_port(struct worker_ctx *ctx, struct flow *flow)
{
    const struct target *target = ctx_target(ctx, flow->id);
    struct tuple reply = ctx_tuple(ctx, flow, REPLY);
    bool removed = flow->id != ID_NONE && !target->rule && !target->service;

    flow_count_port(ctx, flow,
                    removed
                        ? snapshot_pool_of_port(ctx->snapshot, &reply.dst, ntohs(reply.dst_port))
                        : pool_of(target));
}

/* Searches the ports of one address, or without `only`, of the whole pool. */
static struct source_search search_for(struct worker_ctx *ctx, const struct pool *pool,
                                       const struct addr *only, struct tuple *reply)
{
    enum family family = tuple_family(reply);
    /* No port changes the owner of a ping. */
    bool by_owner = ctx->workers > 1 && reply->protocol != IPPROTO_ICMP;

    return (struct source_search){
        .place = {.address_count = only ? 1 : pool->address_count[family],
                  .ports = pool ? pool->ports : (struct port_range){1024, UINT16_MAX},
                  .takes_last_resort = !by_owner,
                  .probe = probe,
                  .space = space},
        .ctx = ctx,
        .addresses = only ? only : pool->addresses[family],
        .reply = reply,
        .has_reserved = pool && pool->has_reserved,
        .owner = by_owner ? ctx->worker : WORKER_NONE,
    };
}

/*
 * A service's flow may make so many claims on its client's own address: one at each worker, and
 * some for ports that others took meanwhile. Any further claim is for the whole pool.
 */
static unsigned paired_tries(const struct worker_ctx *ctx)
{
    return ctx->workers + 8;
}

void source_suggest(struct worker_ctx *ctx, unsigned asker, struct message *refused)
{
    const struct target *target = ctx_target(ctx, refused->id);
    const struct pool *pool = pool_of(target);
    struct tuple reply = refused->tuple;
    bool any_address = pool && target->service && refused->attempt >= paired_tries(ctx);
    struct source_search search =
        search_for(ctx, pool, any_address ? NULL : &refused->tuple.dst, &reply);

    if (!pool || !search.place.address_count)
        return;
    port_search_randomise(ctx, &search.place);
    search.place.takes_last_resort |= search.takes_stubs = refused->last_resort;
    search.asker = asker;
    if (port_search_run(ctx, &search.place) == PORT_TAKEN)
        return;
    move_reply(&search);
    refused->tuple = reply;
}

static enum drop take_last_resort(struct worker_ctx *ctx, struct flow *flow,
                                  const struct tuple *reply)
{
    struct flow *holder = flow_table_find(&ctx->flows, reply).flow;

    flow->last_resort = true;
    if (!holder)
        return reply_take(ctx, flow, reply);
    if (!ctx->dry_run)
        flow_evict(ctx, holder);
    return reply_take_free(ctx, flow, reply);
}

static __rte_noinline void note_full(const struct source_search *search, const struct pool *pool)
{
    /* A large pool's first few say enough, and a refusal stays cheap. */
    enum { NAMED_MAX = 4 };

    for (uint32_t i = 0; i < RTE_MIN(search->place.address_count, (uint32_t)NAMED_MAX); i++)
        full_address_note(search->ctx, pool, &search->addresses[i]);
}

/* The address that the client is paired with; once no worker has a port left on that, any. */
static enum port_status run_for_service(struct source_search *search, const struct pool *pool)
{
    struct flow *flow = search->flow;

    if (flow->tries >= paired_tries(search->ctx))
        return run_from_answer(search);

    struct source_search paired = *search;

    paired.addresses += pool_paired_with(pool, tuple_family(search->reply), &search->client->src);
    paired.place.address_count = 1;
    paired.place.has_others = search->place.address_count > 1 && !flow->last_resort;
    paired.place.takes_last_resort &= !paired.place.has_others;

    enum port_status status = flow->tries ? run_from_answer(&paired) : run_from_cursor(&paired);

    if (status != PORT_TAKEN || !paired.place.has_others) {
        *search = paired;
        return status;
    }
    /* The search of the whole pool begins as a new flow's would. */
    flow->tries = 0;
    port_search_randomise(search->ctx, &search->place);
    status = run(search);
    flow->tries = paired_tries(search->ctx);
    return status;
}

enum drop source_choose(struct worker_ctx *ctx, struct flow *flow, struct tuple reply)
{
    const struct target *target = ctx_target(ctx, flow->id);
    const struct pool *pool = pool_of(target);
    bool of_service = pool && target->service;
    struct addr preferred = reply.dst;
    struct source_search search = search_for(ctx, pool, of_service ? NULL : &preferred, &reply);

    if (flow->id != ID_NONE && !target->rule && !target->service)
        return DROP_FLOW_ENDED;
    if (flow->from_host && flow->id == ID_NONE)
        return flow->tries ? DROP_TUPLE_IN_USE : reply_take(ctx, flow, &reply);
    if (!search.place.address_count)
        return DROP_PORTS_EXHAUSTED;

    struct tuple client = ctx_tuple(ctx, flow, ORIGINAL);

    search.flow = flow;
    search.client = &client;
    search.place.takes_last_resort |= search.takes_stubs = flow->last_resort;
    search.asker = ctx->worker;

    enum port_status status = of_service            ? run_for_service(&search, pool)
                              : pool && flow->tries ? run_from_answer(&search)
                                                    : run_from_preferred(&search, !pool);

    if (status == PORT_TAKEN && pool)
        note_full(&search, pool);
    if (status == PORT_TAKEN)
        return DROP_PORTS_EXHAUSTED;
    flow_count_port(ctx, flow, pool);
    move_reply(&search);
    if (status == PORT_LAST_RESORT)
        return take_last_resort(ctx, flow, &reply);
    return status == PORT_FREE ? reply_take_free(ctx, flow, &reply) : reply_take(ctx, flow, &reply);
}
