/* Which backends get a slow start: those that join, or come back to, others that are serving. */
#include <rte_common.h>

#include "weir/policy/schedule.h"

#include "compile_private.h"

/* A backend that is added while weir runs starts cold. */
static struct id_status status_before(const struct snapshot *previous, uint32_t id, uint64_t now_ms)
{
    return id < previous->target_count && previous->targets[id].backend
               ? previous->statuses[id]
               : (struct id_status){.cold = now_ms != 0};
}

/* Otherwise there is nobody to take what a slow start would turn down. */
static bool goes_on_serving(const struct snapshot *snapshot, const struct snapshot *previous,
                            const struct service *service)
{
    for (uint32_t i = 0; i < service->backend_count; i++) {
        uint32_t id = service->backends[i].id;

        if (snapshot->statuses[id].eligible && status_before(previous, id, 0).eligible)
            return true;
    }
    return false;
}

void compile_slow_start(struct snapshot *snapshot, const struct snapshot *previous,
                        const struct service *service, uint64_t now_ms)
{
    uint32_t duration_ms = service->options.slow_start_ms;
    bool ramps = duration_ms && now_ms && goes_on_serving(snapshot, previous, service);

    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct id_status *status = &snapshot->statuses[service->backends[i].id];
        struct id_status before = status_before(previous, service->backends[i].id, now_ms);
        uint64_t left_ms = before.cold && ramps ? duration_ms
                                                : RTE_MIN(slow_start_left_ms(&before, now_ms),
                                                          (uint64_t)duration_ms);

        if (!status->eligible)
            status->cold = before.cold || !status->awaits_check;
        else if (left_ms)
            status->warm_at = (now_ms + left_ms) / SLOW_START_TICK_MS;
    }
}
