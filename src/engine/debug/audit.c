/* Walks a flow table's free list, index and wheels. */
#include "weir/engine/audit.h"

#include "engine/pipeline/pipeline.h"

struct audit engine_audit(const struct engine *engine)
{
    const struct flow_table *table = &engine->ctx.flows;
    struct audit audit = {.records = table->extent};

    for (uint32_t at = table->first_free; at != WHEEL_NONE; at = table->links[at].next)
        audit.records--;
    for (uint32_t at = 0; at < table->index.size; at++) {
        const struct tag_bucket *bucket = &table->index.buckets[at];

        audit.index_entries +=
            TAGS_A_BUCKET - __builtin_popcount(tag_bucket_matches(bucket, 0)) + bucket->passed;
    }
    for (unsigned i = 0; i < FLOW_WHEELS; i++)
        audit.timers += table->wheels[i].count;
    return audit;
}
