#include "port_search.h"

enum {
    RUN_LOOKUPS = 4,
    RUN_STEPS = 16 * WORKERS_MAX,
    RANDOM_RUNS = 4,
    /* A step is a lookup that may miss the cache: a few percent of a core at most. */
    SWEEP_STEPS_A_SECOND = 500000,
    SWEEP_STEPS_BURST = 1000000,
    SWEEP_STEPS_MAX = 1 << 16,
    LONG_SWEEP_STEPS = 4096,
    /* After a long sweep that found nothing: a second, for all the ports of an address. */
    PAUSE_STEPS_A_MS = 64,
};

void port_search_randomise(struct engine *engine, struct port_search *search)
{
    uint64_t random = random_next(&engine->random);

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

/* Takes a closed place only if none of the next few is free. Counts `*steps` down. */
static enum vacancy walk(struct port_search *search, uint64_t *steps, uint64_t lookups)
{
    struct port_search closed = {0};

    for (; *steps && lookups; --*steps, port_search_step(search)) {
        enum vacancy vacancy = search->probe(search);

        if (vacancy == VACANCY_FREE)
            return vacancy;
        if (vacancy == VACANCY_CLOSED && !closed.probe) {
            closed = *search;
            lookups = RTE_MIN(lookups, (uint64_t)RUN_LOOKUPS);
        }
        lookups -= vacancy != VACANCY_NOT_OURS;
    }
    if (!closed.probe)
        return VACANCY_TAKEN;
    *search = closed;
    return VACANCY_CLOSED;
}

/* That of the space, or else the one that ended longest ago. */
static struct sweep_pause *pause_for(struct sweeps *sweeps, uint64_t space)
{
    struct sweep_pause *oldest = sweeps->pauses;

    for (struct sweep_pause *pause = oldest; pause < sweeps->pauses + SWEEP_PAUSES; pause++) {
        if (pause->space == space)
            return pause;
        if (pause->resume_ms < oldest->resume_ms)
            oldest = pause;
    }
    return oldest;
}

/* Ports that were found full get a pause, and half of the budget, so that others keep the rest. */
static enum vacancy sweep(struct engine *engine, struct port_search *search, uint64_t places)
{
    struct sweeps *sweeps = &engine->sweeps;
    uint64_t space = search->space(search);
    struct sweep_pause *pause = pause_for(sweeps, space);
    bool was_full = pause->space == space;
    uint64_t budget =
        bucket_fill(&sweeps->bucket, engine->now_ms, SWEEP_STEPS_A_SECOND, SWEEP_STEPS_BURST);

    if (was_full && (engine->now_ms < pause->resume_ms || budget < SWEEP_STEPS_BURST / 2))
        return VACANCY_TAKEN;

    uint64_t allowed = RTE_MIN(places, budget), steps = allowed;
    enum vacancy vacancy = walk(search, &steps, UINT64_MAX);

    bucket_spend(&sweeps->bucket, allowed - steps);
    if (vacancy == VACANCY_TAKEN && allowed >= LONG_SWEEP_STEPS)
        *pause = (struct sweep_pause){space, engine->now_ms + allowed / PAUSE_STEPS_A_MS};
    else if (was_full)
        *pause = (struct sweep_pause){0};
    return vacancy;
}

enum vacancy port_search_run(struct engine *engine, struct port_search *search)
{
    uint64_t places =
        (uint64_t)search->address_count * (search->ports.last - search->ports.first + 1);

    for (unsigned run = 0; run <= RANDOM_RUNS; run++) {
        uint64_t steps = RTE_MIN(places, (uint64_t)RUN_STEPS);
        enum vacancy vacancy = walk(search, &steps, RUN_LOOKUPS);

        if (vacancy != VACANCY_TAKEN)
            return vacancy;
        port_search_randomise(engine, search);
    }
    return sweep(engine, search, RTE_MIN(places, (uint64_t)SWEEP_STEPS_MAX));
}
