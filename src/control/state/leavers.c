/* Chooses the backends that stay to drain. */
#include "leavers.h"

#include "weir/base/clock.h"
#include "weir/config/resolved.h"

/* The leavers of a name that stays are among the draft's already. */
static bool carry(const struct running *running, const struct service *before, struct config *draft,
                  struct config_service *service, bool drains_more)
{
    LIST(struct config_backend) leavers = {0};
    uint64_t now_ms = clock_ms();

    for (uint32_t i = 0; i < before->backend_count; i++) {
        struct config_backend backend = *running_backend(running, before->backends[i].id);

        if (drains_more && !backend.left_ms)
            backend.left_ms = now_ms;
        else if (!backend.left_ms || backend.source || now_ms >= backend.left_ms + UDP_DRAIN_MS)
            continue;
        backend.source = 0;
        backend.drain = DRAIN_ALL;
        if (registry_account(running->registry, running->engines, before->backends[i].id).open)
            *APPEND(leavers) = backend;
    }

    bool any = leavers.count && config_add_leavers(draft, service, leavers.items, leavers.count);

    free(leavers.items);
    return any;
}

bool leavers_carry(const struct running *running, struct config *draft, bool drains_more)
{
    bool any = false;

    for (size_t i = 0; i < draft->services.count; i++) {
        struct config_service *service = &draft->services.items[i];
        const struct service *before = snapshot_service_named(running->snapshot, service->name);

        if (before && before->options.protocols & SERVES_UDP)
            any |= carry(running, before, draft, service, drains_more);
    }
    return any;
}
