/* A few short runs from random places, and then a scan that a budget bounds. */
#include "port_search.h"

#include "weir/base/divisor.h"

enum {
    RUN_LOOKUPS = 4,
    RUN_STEPS = 16 * WORKERS_MAX,
    RANDOM_RUNS = 4,
    /* A step is a lookup that may miss the cache: a few percent of a core at most. */
    SCAN_STEPS_A_SECOND = 500000,
    SCAN_STEPS_BURST = 1000000,
    SCAN_STEPS_MAX = 1 << 16,
    LONG_SCAN_STEPS = 4096,
    /* After a long scan that found nothing: a second, for all the ports of an address. */
    PAUSE_STEPS_A_MS = 64,
    CROWDED_MS = 100,
};

void port_search_randomise(struct worker_ctx *ctx, struct port_search *search)
{
    uint64_t random = random_next(&ctx->random);

    search->address = hash_scale(random >> 32, search->address_count);
    search->port =
        search->ports.first + hash_scale(random, search->ports.last - search->ports.first + 1);
}

void port_search_step(struct port_search *search)
{
    if (++search->address < search->address_count)
        return;
    search->address = 0;
    search->port = search->port < search->ports.last ? search->port + 1 : search->ports.first;
}

static uint64_t places_of(const struct port_search *search)
{
    return (uint64_t)search->address_count * (search->ports.last - search->ports.first + 1);
}

/* How far each step goes. */
struct stride {
    uint32_t addresses, ports;
};

static struct stride stride_of(const struct port_search *search, uint64_t places)
{
    return (struct stride){places % search->address_count, places / search->address_count};
}

/* It reaches every place once, and no long stretch of taken ports holds it up. */
static struct stride random_stride(struct worker_ctx *ctx, const struct port_search *search)
{
    uint64_t places = places_of(search), length = random_next(&ctx->random) % places;

    while (gcd(places, length) != 1)
        length++;
    return stride_of(search, length);
}

static void take_step(struct port_search *search, struct stride stride)
{
    search->address += stride.addresses;
    search->port += stride.ports + (search->address >= search->address_count);
    if (search->address >= search->address_count)
        search->address -= search->address_count;
    if (search->port > search->ports.last)
        search->port -= search->ports.last - search->ports.first + 1;
}

/* The best place that is not free. */
struct fallback {
    enum port_status status;
    uint32_t rank, address, port;
};

static void consider(struct fallback *best, const struct port_search *search,
                     enum port_status status)
{
    if (status > best->status ||
        (status == PORT_LAST_RESORT && status == best->status && search->rank > best->rank))
        *best = (struct fallback){status, search->rank, search->address, search->port};
}

/* True at a free place. It looks only a little beyond a closed one. Counts `*steps` down. */
static bool walk(struct port_search *search, struct stride stride, uint64_t *steps,
                 uint64_t lookups, struct fallback *best)
{
    for (; *steps && lookups; --*steps, take_step(search, stride)) {
        enum port_status status = search->probe(search);

        if (status == PORT_FREE)
            return true;
        if (status == PORT_CLOSED)
            lookups = RTE_MIN(lookups, (uint64_t)RUN_LOOKUPS);
        consider(best, search, status);
        lookups -= status != PORT_NOT_OURS;
    }
    return false;
}

/* That of the space, or else the one that ended longest ago. */
static struct scan_pause *pause_for(struct scans *scans, uint64_t space)
{
    struct scan_pause *oldest = scans->pauses;

    for (struct scan_pause *pause = oldest; pause < scans->pauses + SCAN_PAUSES; pause++) {
        if (pause->space == space)
            return pause;
        if (pause->resume_ms < oldest->resume_ms)
            oldest = pause;
    }
    return oldest;
}

/*
 * Ports that were found full get a pause, and half of the budget, so that others keep the rest.
 * With a last resort in hand no flow is at stake, so the scan is short and comes second too.
 */
static bool scan(struct worker_ctx *ctx, struct port_search *search, struct fallback *best)
{
    struct scans *scans = &ctx->nat->scans;
    bool optional = best->status == PORT_LAST_RESORT;
    uint64_t space = search->space(search) + optional;
    struct scan_pause *pause = pause_for(scans, space);
    bool was_full = pause->space == space;
    uint64_t budget =
        bucket_fill(&scans->bucket, ctx->now_ms, SCAN_STEPS_A_SECOND, SCAN_STEPS_BURST);

    if ((was_full && ctx->now_ms < pause->resume_ms) ||
        ((was_full || optional || search->has_others) && budget < SCAN_STEPS_BURST / 2))
        return false;

    uint64_t most = optional ? LONG_SCAN_STEPS : SCAN_STEPS_MAX;
    uint64_t allowed = RTE_MIN(RTE_MIN(places_of(search), most), budget), steps = allowed;
    struct stride stride = random_stride(ctx, search);
    enum port_status enough =
        optional || allowed <= LONG_SCAN_STEPS ? PORT_CLOSED : PORT_LAST_RESORT;
    bool found = false;

    while (!found && steps && best->status < enough)
        found = walk(search, stride, &steps, RUN_LOOKUPS, best);
    bucket_spend(&scans->bucket, allowed - steps);
    if (!found && !steps && allowed >= LONG_SCAN_STEPS && (optional || best->status == PORT_TAKEN))
        *pause = (struct scan_pause){space, ctx->now_ms + allowed / PAUSE_STEPS_A_MS};
    else if (was_full)
        *pause = (struct scan_pause){0};
    return found;
}

enum port_status port_search_run(struct worker_ctx *ctx, struct port_search *search)
{
    struct fallback best = {.status = PORT_TAKEN};

    for (unsigned run = 0; run <= RANDOM_RUNS && best.status != PORT_CLOSED; run++) {
        uint64_t steps = RTE_MIN(places_of(search), (uint64_t)RUN_STEPS);

        if (run)
            port_search_randomise(ctx, search);
        if (walk(search, stride_of(search, 1), &steps, RUN_LOOKUPS, &best))
            return PORT_FREE;
    }
    if (best.status != PORT_CLOSED && scan(ctx, search, &best))
        return PORT_FREE;
    if (best.status == PORT_TAKEN ||
        (best.status == PORT_LAST_RESORT && !search->takes_last_resort))
        return PORT_TAKEN;
    search->address = best.address;
    search->port = best.port;
    search->rank = best.rank;
    return best.status;
}

void port_search_note_crowded(struct worker_ctx *ctx, uint64_t space)
{
    *pause_for(&ctx->nat->scans, space) = (struct scan_pause){space, ctx->now_ms + CROWDED_MS};
}

bool port_search_is_crowded(struct worker_ctx *ctx, uint64_t space)
{
    const struct scan_pause *pause = pause_for(&ctx->nat->scans, space);

    return pause->space == space && ctx->now_ms < pause->resume_ms;
}
