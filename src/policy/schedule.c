#include <math.h>

#include "weir/net/keyed_hash.h"

#include "schedule_table.h"

/* Slots to try before looking at every backend. */
enum { PROBES_MAX = 16 };

static inline bool usable(const struct backend *backend, const struct schedule_request *request)
{
    uint32_t limit = backend->options.max_connections;

    return backend->id != request->avoid &&
           (!limit || accounts_open(request->accounts, backend->id) < limit);
}

static inline uint64_t mix(uint64_t value)
{
    return hash_fold(value ^ 0xa4093822299f31d0, GOLDEN_RATIO_64);
}

/* The keys are fixed, so that every node and every restart chooses alike. */
static inline uint64_t hash_endpoint(const struct addr *addr, uint64_t salt)
{
    return mix(mix(mix(addr->halves[0] ^ salt) ^ addr->halves[1]));
}

/*
 * A weighted draw among the usable backends, in one pass since other workers may fill one at any
 * time. The lowest ticket wins, and each is exponential with the weight as its rate.
 */
static const struct backend *draw_usable(const struct service *service,
                                         const struct schedule_request *request, uint64_t seed)
{
    const struct schedule *schedule = service->schedule;
    const struct backend *chosen = NULL;
    double lowest = INFINITY;

    for (uint32_t i = 0; i < schedule->member_count; i++) {
        const struct member *member = &schedule->members[i];
        const struct backend *backend = &service->backends[member->index];

        if (!usable(backend, request))
            continue;

        uint32_t hash = hash_endpoint(&member->addr, seed ^ member->port);
        double ticket = -log((hash + 1.0) * 0x1p-32) / member->weight;

        if (ticket < lowest) {
            lowest = ticket;
            chosen = backend;
        }
    }
    return chosen;
}

/* Hashing again, rather than taking the next backend, spreads a full one's share over the rest. */
static const struct backend *pick_by_hash(const struct service *service,
                                          const struct schedule_request *request, uint64_t hash)
{
    const struct schedule *schedule = service->schedule;

    for (unsigned probe = 0; probe < PROBES_MAX; probe++, hash = mix(hash)) {
        uint32_t slot = hash_scale(hash >> 32, schedule->size);
        const struct backend *backend = &service->backends[schedule->slots[slot]];

        if (usable(backend, request))
            return backend;
    }
    return draw_usable(service, request, hash);
}

/* Workers start evenly apart, or their first flows would all go to one backend. */
static const struct backend *next_turn(const struct service *service,
                                       const struct schedule_request *request)
{
    const struct schedule *schedule = service->schedule;
    uint32_t start = request->worker * schedule->size / request->accounts->workers;

    return &service->backends[schedule->slots[((*request->cursor)++ + start) % schedule->size]];
}

static const struct backend *pick_in_turn(const struct service *service,
                                          const struct schedule_request *request)
{
    const struct backend *backend = next_turn(service, request);

    return usable(backend, request) ? backend
                                    : pick_by_hash(service, request, mix(mix(*request->cursor)));
}

/* A tie goes to the backend whose turn it is, so that weights count even while all are idle. */
static const struct backend *pick_least_loaded(const struct service *service,
                                               const struct schedule_request *request)
{
    const struct schedule *schedule = service->schedule;
    uint32_t at = hash_scale(mix(*request->cursor) >> 32, schedule->member_count);
    const struct backend *least = pick_in_turn(service, request);
    uint64_t least_open = least ? accounts_open(request->accounts, least->id) : 0;

    for (uint32_t left = schedule->member_count; left && least_open; left--) {
        const struct backend *backend = &service->backends[schedule->members[at].index];
        uint64_t open = accounts_open(request->accounts, backend->id);

        if (open * least->options.weight < least_open * backend->options.weight &&
            usable(backend, request)) {
            least = backend;
            least_open = open;
        }
        at = at + 1 < schedule->member_count ? at + 1 : 0;
    }
    return least;
}

const struct backend *schedule_pick(const struct service *service,
                                    const struct schedule_request *request)
{
    const struct tuple *client = request->client;

    if (!service->schedule->size)
        return NULL;
    switch (service->options.scheduler) {
    case SCHEDULER_MAGLEV:
        return pick_by_hash(service, request, hash_endpoint(&client->src, client->src_port));
    case SCHEDULER_SOURCE_HASH:
        return pick_by_hash(service, request, hash_endpoint(&client->src, 0));
    case SCHEDULER_ROUND_ROBIN:
        return pick_in_turn(service, request);
    case SCHEDULER_LEAST_CONNECTIONS:
        return pick_least_loaded(service, request);
    }
    return NULL;
}
