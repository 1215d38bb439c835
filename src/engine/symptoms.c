/* What the control core calls to look for symptoms, and to collect them. */
#include "engine/neighbor/arp_nd.h"
#include "engine/pipeline/pipeline.h"

uint64_t engines_symptom_count(const struct engines *engines, enum symptom_kind kind)
{
    uint64_t sum = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        sum += __atomic_load_n(&engines_at(engines, worker)->ctx.symptoms[kind].count,
                               __ATOMIC_RELAXED);
    return sum;
}

bool engine_take_symptom(struct engine *engine, enum symptom_kind kind, struct symptom *symptom)
{
    struct symptom_box *box = &engine->ctx.symptoms[kind];

    if (!__atomic_load_n(&box->full, __ATOMIC_ACQUIRE))
        return false;
    *symptom = box->example;
    __atomic_store_n(&box->full, false, __ATOMIC_RELEASE);
    return true;
}

void engine_probe_address(struct engine *engine, const struct link_address *own)
{
    discovery_probe_own(&engine->ctx, own->port, &own->addr);
}

void engine_search_stalls(struct engine *engine)
{
    stalls_search(&engine->ctx, &engine->stalls);
}
