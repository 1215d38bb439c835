/* Counts a draining backend's flows, and says when a wait is over. */
#include "drain.h"

#include <inttypes.h>

#include "weir/base/clock.h"
#include "weir/config/words.h"

struct drain_look drain_look(struct running *running, const char *service,
                             const struct endpoint *backend)
{
    uint32_t id = snapshot_backend_id(running->snapshot, service, backend);

    if (id == ID_NONE)
        return (struct drain_look){true, .open = registry_open_of_removed(running->registry,
                                                                          running->engines, service,
                                                                          backend)};

    uint64_t open = registry_account(running->registry, running->engines, id).open;

    running_check_drain(running, id);
    return (struct drain_look){running_is_draining(running, id), open,
                               running_kept_clients(running, id)};
}

json_t *drain_json(struct drain_look look)
{
    return json_pack("{sb so so}", "draining", look.draining, "open", json_count(look.open),
                     "clients", json_count(look.clients));
}

json_t *drain_params(const char *service, const struct endpoint *backend, enum drain drain)
{
    /* Left out unless it is set, since an older node refuses what it does not know. */
    return json_pack("{ss ss so*}", "service", service, "address", backend_text(backend).text,
                     "keep_clients", drain == DRAIN_KEEP_CLIENTS ? json_true() : NULL);
}

enum drain drain_asked_for(const struct call *call)
{
    return call_flag(call, "keep_clients") ? DRAIN_KEEP_CLIENTS : DRAIN_ALL;
}

bool drain_read_wait(struct call *call, struct drain_wait *wait)
{
    const char *timeout = call_text(call, "wait");
    struct error error;
    uint32_t ms = 0;

    if (timeout && !config_parse_duration(timeout, &ms, &error))
        return call_reject(call, "`wait`: %s", error.text);
    wait->deadline_ms = timeout ? clock_ms() + ms : UINT64_MAX;
    wait->waits = timeout || call_flag(call, "wait");
    return true;
}

void drain_judge(struct call *call, const struct drain_wait *wait, struct drain_look look)
{
    if (!look.draining) {
        call_refuse(call, REFUSAL_INTERRUPTED,
                    "the backend was enabled again before it had drained");
    } else if (drain_is_over(look) || !wait->waits) {
        json_object_set_new(call->partial, "open", json_count(look.open));
        if (drain_asked_for(call) == DRAIN_KEEP_CLIENTS)
            json_object_set_new(call->partial, "clients", json_count(look.clients));
        call->result = json_incref(call->partial);
    } else if (clock_ms() >= wait->deadline_ms) {
        struct error cause;

        fail(&cause, "the backend still has %" PRIu64 " open flow%s", look.open,
             look.open == 1 ? "" : "s");
        if (look.clients)
            fail_more(&cause, " and %" PRIu64 " persistent client%s", look.clients,
                      look.clients == 1 ? "" : "s");
        fail_more(&cause, ", and goes on draining");
        if (wait->silent_peer)
            fail_more(&cause, "; node %s is silent, so its flows are not seen to end",
                      wait->silent_peer);
        call_refuse(call, REFUSAL_TIMEOUT, "%s", cause.text);
    }
    call->pause_ms = DRAIN_POLL_MS;
}
