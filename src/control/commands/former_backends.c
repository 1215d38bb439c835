/* Counts the flows of a service's former backends, and says when a wait for them is over. */
#include "former_backends.h"

#include <inttypes.h>
#include <string.h>

#include "weir/base/clock.h"
#include "weir/config/resolved.h"
#include "weir/engine/inspect.h"

static uint64_t count_stand_ins(const struct config_service *service)
{
    uint64_t count = 0;

    for (size_t i = 0; i < service->dns_backends.count; i++)
        for (size_t j = 0; j < service->dns_backends.items[i].records.count; j++)
            count += dns_record_stands_in(&service->dns_backends.items[i].records.items[j]);
    return count;
}

/* A backend that has come back has a new id, and the flows on its old one are its own. */
static bool has_left(const struct running *running, uint32_t id)
{
    const struct target *target = &running->snapshot->targets[id];
    uint32_t latest = target->backend ? id : target->successor_id;

    return latest == ID_NONE || running_backend(running, latest)->left_ms;
}

struct former_backends former_backends_of(const struct running *running, const char *service)
{
    const struct service *named = snapshot_service_named(running->snapshot, service);
    const struct id_entry *entries = running->registry->entries;
    struct former_backends former = {0};

    if (named)
        former.serving =
            count_stand_ins(&running->config->services.items[named - running->snapshot->services]);
    for (uint32_t id = 0; id < running->snapshot->target_count; id++)
        if (entries[id].kind == ENTRY_BACKEND && has_left(running, id) &&
            !strcmp(entries[entries[id].service].name, service))
            former.open += engines_account(running->engines, id).open;
    return former;
}

json_t *former_backends_json(struct former_backends former)
{
    return json_pack("{so so}", "open", json_count(former.open), "serving",
                     json_count(former.serving));
}

void former_backends_from_json(const json_t *result, struct former_backends *former)
{
    uint64_t open = json_integer_value(json_object_get(result, "open"));
    uint64_t serving = json_integer_value(json_object_get(result, "serving"));

    former->open = RTE_MAX(former->open, open);
    former->serving = RTE_MAX(former->serving, serving);
}

void former_backends_judge(struct call *call, const struct drain_wait *wait,
                           struct former_backends former)
{
    bool is_over = !former.open && !former.serving, is_late = clock_ms() >= wait->deadline_ms;

    if (is_over && wait->silent_peer) {
        call_refuse(call, REFUSAL_UNREACHABLE,
                    "the backends are set, but node %s is silent and may still use the former ones",
                    wait->silent_peer);
    } else if (is_over) {
        call->result = json_incref(call->partial);
    } else if (is_late && former.serving) {
        call_refuse(call, REFUSAL_TIMEOUT,
                    "the backends are set, but former ones serve until an address from DNS can");
    } else if (is_late) {
        call_refuse(call, REFUSAL_TIMEOUT,
                    "the backends are set, but former ones still have %" PRIu64 " open flow%s",
                    former.open, former.open == 1 ? "" : "s");
    }
    call->pause_ms = FORMER_POLL_MS;
}
