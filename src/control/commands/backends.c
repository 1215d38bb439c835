/* Commands that change services and backends. */
#include <inttypes.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/config/words.h"

#include "handlers.h"

enum { DRAIN_POLL_MS = 20 };

struct drain_wait {
    struct endpoint backend; /* not its id, which a reload may take away or change */
    uint64_t deadline_ms;
};

static bool check_address(struct call *call)
{
    const char *address = call_text(call, "address");
    struct endpoint endpoint;

    return endpoint_parse(address, &endpoint) ||
           call_reject(call, "`%s` is not ADDR:PORT, [ADDR]:PORT or ADDR", address);
}

static bool find_backend(const struct running *running, struct call *call, uint32_t *id)
{
    size_t index;

    if (!check_address(call) ||
        !call_find_service(running->config, call, call_text(call, "service"), &index))
        return false;

    struct error error;
    const struct config_service *service = &running->config->services.items[index];
    const struct config_backend *backend =
        config_find_backend(service, call_text(call, "address"), &error);

    *id = backend
              ? snapshot_backend_id(running->snapshot, service->name, &backend->options.endpoint)
              : ID_NONE;
    return backend || call_refuse(call, "%s", error.text);
}

void handle_service_add(struct running *running, struct call *call)
{
    struct config *draft = config_copy(running->config);
    struct error error;

    if (!config_add_service(draft, call_text(call, "service"), call_text(call, "settings"), &error))
        call_refuse(call, "%s", error.text);
    answer_with_commit(running, call, draft);
}

void handle_service_remove(struct running *running, struct call *call)
{
    struct config *draft = config_copy(running->config);
    struct error error;

    if (!config_remove_service(draft, call_text(call, "service"), &error))
        call_refuse(call, "%s", error.text);
    answer_with_commit(running, call, draft);
}

/* The backend as a file would give it. The caller frees it. */
static char *backend_settings(const struct call *call)
{
    const json_t *params = call->params;
    json_t *settings =
        json_pack("{ss sO* sO* sO*}", "address", call_text(call, "address"), "weight",
                  json_object_get(params, "weight"), "backup", json_object_get(params, "backup"),
                  "max-connections", json_object_get(params, "max_connections"));
    char *text = json_dumps(settings, 0);

    json_decref(settings);
    return text;
}

void handle_backend_add(struct running *running, struct call *call)
{
    if (!check_address(call))
        return;

    struct config *draft = config_copy(running->config);
    char *settings = backend_settings(call);
    struct error error;

    if (!config_add_backend(draft, call_text(call, "service"), settings, &error))
        call_refuse(call, "%s", error.text);
    free(settings);
    answer_with_commit(running, call, draft);
}

void handle_backend_remove(struct running *running, struct call *call)
{
    if (!check_address(call))
        return;

    struct config *draft = config_copy(running->config);
    struct error error;

    if (!config_remove_backend(draft, call_text(call, "service"), call_text(call, "address"),
                               &error))
        call_refuse(call, "%s", error.text);
    answer_with_commit(running, call, draft);
}

/* Sets the drain, and the weight if the call has one. Only the backend's service is compiled. */
static void set_backend(struct running *running, struct call *call, uint32_t id, bool drain)
{
    const struct service *service = running->snapshot->targets[id].service;
    struct config_backend *backend = running_backend(running, id), before = *backend,
                          after = before;

    before.drain = running_is_draining(running, id);
    after.drain = drain;
    after.weight = backend->weight = call_number(call, "weight", before.weight);
    /* A drain that the configuration has stays there, so that it goes with the file. */
    backend->drain &= drain;
    running->runtime->backends[id].drained = drain && !backend->drain;
    running_update(running, &(struct service_ids){&service->id, 1}, true);

    struct change_report report = {.changes = config_diff_backend(service->name, &before, &after)};

    change_report_log(running, &report);
    answer_with_report(call, true, "changes", &report);
}

void handle_backend_weight(struct running *running, struct call *call)
{
    uint32_t id;

    if (find_backend(running, call, &id))
        set_backend(running, call, id, running_is_draining(running, id));
}

void handle_backend_enable(struct running *running, struct call *call)
{
    uint32_t id;

    if (find_backend(running, call, &id))
        set_backend(running, call, id, false);
}

/* Drains, and keeps the answer aside while the call waits. */
static bool start_drain(struct running *running, struct call *call)
{
    const char *timeout = call_text(call, "wait");
    struct error error;
    uint32_t id, ms = 0;

    if (!find_backend(running, call, &id))
        return false;
    if (timeout && !config_parse_duration(timeout, &ms, &error))
        return call_reject(call, "`wait`: %s", error.text);

    struct drain_wait wait = {running_backend(running, id)->options.endpoint,
                              timeout ? clock_ms() + ms : UINT64_MAX};

    call->state = xmemdup(&wait, 1, sizeof(wait));
    set_backend(running, call, id, true);
    call->partial = call->result;
    call->result = NULL;
    return true;
}

void handle_backend_drain(struct running *running, struct call *call)
{
    if (!call->state && !start_drain(running, call))
        return;

    const struct drain_wait *wait = call->state;
    const char *service = call_text(call, "service");
    uint32_t id = snapshot_backend_id(running->snapshot, service, &wait->backend);
    uint64_t open = id == ID_NONE ? registry_open_of_removed(running->registry, running->engines,
                                                             service, &wait->backend)
                                  : registry_account(running->registry, running->engines, id).open;
    bool waits = call_flag(call, "wait") || call_text(call, "wait");

    if (id != ID_NONE)
        running_check_drain(running, id);
    if (id != ID_NONE && !running_is_draining(running, id)) {
        call_refuse(call, "the backend was enabled again before it had drained");
    } else if (!open || !waits) {
        json_object_set_new(call->partial, "open", json_count(open));
        call->result = json_incref(call->partial);
    } else if (clock_ms() >= wait->deadline_ms) {
        call_refuse(call, "the backend still has %" PRIu64 " open flow%s, and goes on draining",
                    open, open == 1 ? "" : "s");
    }
    call->pause_ms = DRAIN_POLL_MS;
}
