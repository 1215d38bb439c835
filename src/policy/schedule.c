/* Chooses the backend of a new flow. */
#include <math.h>

#include "weir/net/keyed_hash.h"

#include "schedule_table.h"

/* Slots to try before looking at every backend. */
enum { PROBES_MAX = 16 };

static inline bool was_tried(const struct backend *backend, const struct schedule_request *request)
{
    for (unsigned i = 0; i < request->tried_count; i++)
        if (request->tried[i] == backend->id)
            return true;
    return false;
}

static inline bool may_take(const struct backend *backend, const struct schedule_request *request)
{
    uint32_t limit = backend->options.max_connections;

    return (!limit || accounts_open(request->accounts, backend->id) < limit) &&
           !was_tried(backend, request);
}

static inline bool usable(const struct backend *backend, const struct schedule_request *request)
{
    return request->statuses[backend->id].eligible && may_take(backend, request);
}

static inline uint64_t mix(uint64_t value)
{
    return hash_fold(value ^ 0xa4093822299f31d0, GOLDEN_RATIO_64);
}

uint64_t slow_start_left_ms(const struct id_status *status, uint64_t now_ms)
{
    int32_t ticks = (int32_t)(status->warm_at - (uint32_t)(now_ms / SLOW_START_TICK_MS));

    return status->warm_at && ticks > 0 ? (uint64_t)ticks * SLOW_START_TICK_MS : 0;
}

uint32_t slow_start_share(const struct service *service, const struct id_status *status,
                          uint64_t now_ms)
{
    enum { LEAST_SHARE = FULL_SHARE / 20 };
    uint64_t duration_ms = service->options.slow_start_ms;

    if (!duration_ms)
        return FULL_SHARE;

    uint64_t lacking = slow_start_left_ms(status, now_ms) * FULL_SHARE / duration_ms;

    return lacking < FULL_SHARE - LEAST_SHARE ? FULL_SHARE - lacking : LEAST_SHARE;
}

/*
 * A backend in its slow start turns down a shrinking part of what the tables give it. So the tables
 * stay as they are, and a client that has come to it stays.
 */
static inline bool is_ready_for(const struct service *service, const struct backend *backend,
                                const struct schedule_request *request, uint64_t hash)
{
    const struct id_status *status = &request->statuses[backend->id];

    return __builtin_expect(!status->warm_at, 1) ||
           hash_scale(mix(mix(hash ^ GOLDEN_RATIO_64)) >> 32, FULL_SHARE) <
               slow_start_share(service, status, request->now_ms);
}

/* The keys are fixed, so that every node and every restart chooses alike. */
static inline uint64_t hash_endpoint(const struct addr *addr, uint64_t salt)
{
    return mix(mix(mix(addr->halves[0] ^ salt) ^ addr->halves[1]));
}

/* Clients that persistence keeps together hash alike, or a node's choice would follow the first. */
static inline uint64_t hash_source(const struct persistence *persistence, const struct addr *client)
{
    enum family family = addr_family(client);
    unsigned length = persistence->prefix[family] + (family == IPV4 ? IPV4_MAPPED_BITS : 0);
    struct addr source = persistence->timeout_ms ? addr_masked(client, length) : *client;

    return hash_endpoint(&source, 0);
}

/* In a weighted draw the lowest ticket wins. Each is exponential, with the weight as its rate. */
struct draw {
    double lowest;
    const struct member *winner;
};

static inline void draw_enter(struct draw *draw, const struct member *member, uint64_t weight,
                              uint32_t hash)
{
    double uniform = hash * 0x1p-32;

    /* The logarithm is at least this, so most tickets lose without it. */
    if (uniform >= draw->lowest * (double)weight)
        return;

    double ticket = -log(1 - uniform) / (double)weight;

    if (ticket < draw->lowest)
        *draw = (struct draw){ticket, member};
}

static inline uint32_t hash_port(const struct member *member, uint64_t seed)
{
    return mix(mix(seed ^ member->port));
}

/* Among the usable backends, in one pass since other workers may fill one at any time. */
static const struct backend *draw_usable(const struct service *service,
                                         const struct schedule_request *request, uint64_t seed)
{
    const struct schedule *schedule = request->schedule;
    struct draw addresses = {.lowest = INFINITY};

    for (uint32_t i = 0; i < schedule->host_count; i++) {
        const struct host *host = &schedule->hosts[i];
        struct draw ports = {.lowest = INFINITY};
        uint64_t weight = 0;

        for (uint32_t j = 0; j < host->count; j++) {
            const struct member *member = &host->members[j];

            if (!usable(&service->backends[member->index], request))
                continue;
            draw_enter(&ports, member, member->weight, hash_port(member, seed));
            weight += member->weight;
        }
        if (weight)
            draw_enter(&addresses, ports.winner, weight, hash_endpoint(&host->members->addr, seed));
    }
    return addresses.winner ? &service->backends[addresses.winner->index] : NULL;
}

static inline uint16_t slot_owner(const struct slots *slots, uint64_t hash)
{
    return slots->owners[hash_scale(hash >> 32, slots->size)];
}

static inline const struct slots *slots_for(const struct maglev *maglev, uint64_t hash)
{
    return (uint32_t)hash < maglev->larger_share ? &maglev->larger : &maglev->smaller;
}

static const struct member *choose_port(const struct host *host, uint64_t hash)
{
    const struct slots *slots = host->ports ? slots_for(host->ports, hash) : NULL;
    struct draw draw = {INFINITY, host->members};

    if (slots && slots->size)
        return &host->members[slot_owner(slots, hash)];
    for (uint32_t i = 0; i < host->count; i++)
        draw_enter(&draw, &host->members[i], host->members[i].weight,
                   hash_port(&host->members[i], hash));
    return draw.winner;
}

static inline const struct member *member_for(const struct schedule *schedule, uint64_t hash)
{
    if (!schedule->hashed)
        return &schedule->members[slot_owner(&schedule->turns, hash)];

    const struct host *host =
        &schedule->hosts[slot_owner(slots_for(&schedule->addresses, hash), hash)];

    /* Not mix(hash), which is the next probe's. */
    return host->count == 1 ? host->members : choose_port(host, mix(mix(~hash)));
}

/* Hashing again, rather than taking the next backend, spreads a full one's share over the rest. */
static __attribute__((noinline)) const struct backend *
pick_by_probing(const struct service *service, const struct schedule_request *request,
                uint64_t hash)
{
    const struct backend *unready = NULL;

    for (unsigned probe = 0; probe < PROBES_MAX; probe++, hash = mix(hash)) {
        const struct backend *backend =
            &service->backends[member_for(request->schedule, hash)->index];

        if (!usable(backend, request))
            continue;
        if (is_ready_for(service, backend, request, hash))
            return backend;
        unready = unready ? unready : backend;
    }
    return unready ? unready : draw_usable(service, request, hash);
}

/* Most picks end at the first slot, and so need none of the registers that probing saves. */
static inline const struct backend *
pick_by_hash(const struct service *service, const struct schedule_request *request, uint64_t hash)
{
    const struct schedule *schedule = request->schedule;
    const struct host *host =
        schedule->hashed ? &schedule->hosts[slot_owner(slots_for(&schedule->addresses, hash), hash)]
                         : NULL;

    if (host && host->count == 1 && !request->tried_count) {
        const struct backend *backend = &service->backends[host->members->index];
        const struct id_status *status = &request->statuses[backend->id];

        if (status->eligible && !status->warm_at && !backend->options.max_connections)
            return backend;
    }
    return pick_by_probing(service, request, hash);
}

/* Workers start evenly apart, or their first flows would all go to one backend. */
static const struct backend *next_turn(const struct service *service,
                                       const struct schedule_request *request)
{
    const struct schedule *schedule = request->schedule;
    const struct slots *turns = &schedule->turns;
    uint32_t start = request->worker * turns->size / request->accounts->workers;
    uint16_t turn = turns->owners[((*request->cursor)++ + start) % turns->size];

    return &service->backends[schedule->members[turn].index];
}

static __attribute__((noinline)) const struct backend *
pick_in_turn(const struct service *service, const struct schedule_request *request)
{
    const struct backend *backend = next_turn(service, request);

    return usable(backend, request) && is_ready_for(service, backend, request, *request->cursor)
               ? backend
               : pick_by_hash(service, request, mix(mix(*request->cursor)));
}

static inline uint64_t weight_now(const struct service *service, const struct backend *backend,
                                  const struct schedule_request *request)
{
    const struct id_status *status = &request->statuses[backend->id];

    return (uint64_t)status->weight *
           (status->warm_at ? slow_start_share(service, status, request->now_ms) : FULL_SHARE);
}

/* A tie goes to the backend whose turn it is, so that weights count even while all are idle. */
static __attribute__((noinline)) const struct backend *
pick_least_loaded(const struct service *service, const struct schedule_request *request)
{
    const struct schedule *schedule = request->schedule;
    uint32_t at = hash_scale(mix(*request->cursor) >> 32, schedule->eligible_count);
    const struct backend *least = pick_in_turn(service, request);
    uint64_t least_open = least ? accounts_open(request->accounts, least->id) : 0;
    uint64_t least_weight = least ? weight_now(service, least, request) : 0;

    for (uint32_t left = schedule->eligible_count; left && least_open; left--) {
        const struct backend *backend = &service->backends[schedule->members[at].index];
        uint64_t open = accounts_open(request->accounts, backend->id);
        uint64_t weight = weight_now(service, backend, request);

        /* With no flow open, any weight would win. */
        if (open * least_weight < least_open * weight && usable(backend, request) &&
            is_ready_for(service, backend, request, *request->cursor)) {
            least = backend;
            least_weight = weight;
            least_open = open;
        }
        at = at + 1 < schedule->eligible_count ? at + 1 : 0;
    }
    return least;
}

/* Each family takes its own turns, in one half of the cursor. */
static __attribute__((noinline)) const struct backend *
pick_in_family(const struct service *service, const struct schedule_request *whole)
{
    struct schedule_request request = *whole;
    enum family family = addr_family(&request.client->src);
    unsigned shift = 32 * family;
    uint64_t *both = request.cursor, cursor = (uint32_t)(*both >> shift);

    request.schedule = request.schedule->of_family[family];
    request.cursor = &cursor;

    const struct backend *backend = schedule_pick(service, &request);

    *both = (*both & ~((uint64_t)UINT32_MAX << shift)) | (uint64_t)(uint32_t)cursor << shift;
    return backend;
}

const struct backend *schedule_pick(const struct service *service,
                                    const struct schedule_request *request)
{
    const struct tuple *client = request->client;

    if (!request->schedule->eligible_count)
        return request->schedule->of_family[IPV4] ? pick_in_family(service, request) : NULL;
    /* A persistent client's flows that fail together must all move to one backend. */
    switch (request->tried_count && service->options.persistence.timeout_ms
                ? SCHEDULER_SOURCE_HASH
                : service->options.scheduler) {
    case SCHEDULER_MAGLEV:
        return pick_by_hash(service, request, hash_endpoint(&client->src, client->src_port));
    case SCHEDULER_SOURCE_HASH:
        return pick_by_hash(service, request,
                            hash_source(&service->options.persistence, &client->src));
    case SCHEDULER_ROUND_ROBIN:
        return pick_in_turn(service, request);
    case SCHEDULER_LEAST_CONNECTIONS:
        return pick_least_loaded(service, request);
    }
    return NULL;
}

/* One that is ejected comes last. Weights do not count, as this lasts only until the next verdict.
 */
static const struct backend *pick_spare(const struct service *service,
                                        const struct schedule_request *request, uint64_t seed)
{
    const struct backend *best = NULL;
    uint64_t best_rank = 0;

    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct backend *backend = &service->backends[i];
        const struct endpoint *endpoint = &backend->options.endpoint;
        const struct id_status *status = &request->statuses[backend->id];

        if (!status->spare || !may_take(backend, request) ||
            !service_joins(service, &request->client->src, &endpoint->addr))
            continue;

        uint64_t rank = (uint64_t)!status->ejected << 63 |
                        hash_endpoint(&endpoint->addr, seed ^ endpoint->port) >> 1;

        if (rank >= best_rank) {
            best = backend;
            best_rank = rank;
        }
    }
    return best;
}

const struct backend *schedule_pick_again(const struct service *service,
                                          const struct schedule_request *request)
{
    const struct backend *backend = schedule_pick(service, request);

    return backend ? backend
                   : pick_spare(service, request,
                                hash_source(&service->options.persistence, &request->client->src));
}
