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

static unsigned take_examples(struct engine *engine, enum symptom_kind kind,
                              struct symptom examples[SYMPTOM_EXAMPLES])
{
    struct symptom_box *box = &engine->ctx.symptoms[kind];
    unsigned count = __atomic_load_n(&box->written, __ATOMIC_ACQUIRE) - box->taken;

    for (unsigned i = 0; i < count; i++)
        examples[i] = box->examples[(box->taken + i) % SYMPTOM_EXAMPLES];
    __atomic_store_n(&box->taken, box->taken + count, __ATOMIC_RELEASE);
    return count;
}

void engines_take_symptoms(const struct engines *engines, enum symptom_kind kind,
                           void (*take)(void *context, const struct symptom *symptom),
                           void *context)
{
    struct symptom examples[SYMPTOM_EXAMPLES];

    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        unsigned count = take_examples(engines_at(engines, worker), kind, examples);

        for (unsigned i = 0; i < count; i++)
            take(context, &examples[i]);
    }
}

void engine_probe_address(struct engine *engine, const struct link_address *own)
{
    discovery_probe_own(&engine->ctx, own->port, &own->addr);
}

void engine_search_stalls(struct engine *engine)
{
    stalls_search(&engine->ctx, &engine->stalls);
}
