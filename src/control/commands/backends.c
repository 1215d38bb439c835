/* Commands that change services and backends. */
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "drain.h"
#include "handlers.h"

static bool check_address(struct call *call)
{
    const char *address = call_text(call, "address");
    struct endpoint endpoint;

    return endpoint_parse(address, &endpoint) ||
           call_reject(call, "`%s` is not ADDR:PORT, [ADDR]:PORT or ADDR", address);
}

static enum refusal why_not_found(const struct config_service *service, const char *address)
{
    struct endpoint wanted;

    endpoint_parse(address, &wanted);
    for (size_t i = 0; !wanted.port && i < service->backends.count; i++)
        if (addr_equal(&service->backends.items[i].options.endpoint.addr, &wanted.addr))
            return REFUSAL_AMBIGUOUS;
    return REFUSAL_NOT_FOUND;
}

bool call_find_backend(const struct running *running, struct call *call, uint32_t *id)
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
    return backend ||
           call_refuse(call, why_not_found(service, call_text(call, "address")), "%s", error.text);
}

/* What DNS has given, the next answer would give again. */
static bool check_declared(const struct running *running, struct call *call, uint32_t id)
{
    const struct config_backend *backend = running_backend(running, id);
    const char *dns = running_backend_dns(running, id);
    struct text address = backend_text(&backend->options.endpoint);

    if (backend->left_ms)
        return call_refuse(call, dns ? REFUSAL_FROM_DNS : REFUSAL_NOT_FOUND,
                           "backend %s has left %s, and stays only to drain", address.text,
                           dns ? dns : "its service");
    return !dns || call_refuse(call, REFUSAL_FROM_DNS,
                               "backend %s comes from %s; change that name's entry or its records",
                               address.text, dns);
}

void handle_service_add(struct running *running, struct call *call)
{
    const char *name = call_text(call, "service");
    struct config *draft = running_draft(running);
    struct error error;

    if (!config_add_service(draft, name, call_text(call, "settings"), &error))
        call_refuse(call,
                    snapshot_service_named(running->snapshot, name) ? REFUSAL_EXISTS
                                                                    : REFUSAL_INVALID,
                    "%s", error.text);
    answer_with_commit(running, call, draft);
}

void handle_service_remove(struct running *running, struct call *call)
{
    const char *name = call_text(call, "service");
    struct config *draft = running_draft(running);
    struct error error;
    size_t index;

    if (call_find_service(draft, call, name, &index) && !config_remove_service(draft, name, &error))
        call_refuse(call, REFUSAL_INVALID, "%s", error.text);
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
    const char *name = call_text(call, "service");
    struct endpoint endpoint;
    size_t index;

    if (!check_address(call) || !call_find_service(running->config, call, name, &index))
        return;
    endpoint_parse(call_text(call, "address"), &endpoint);

    uint32_t id = snapshot_backend_id(running->snapshot, name, &endpoint);
    bool exists = id != ID_NONE && config_backend_is_declared(running_backend(running, id));
    struct config *draft = running_draft(running);
    char *settings = backend_settings(call);
    struct error error;

    if (!config_add_backend(draft, name, settings, &error))
        call_refuse(call, exists ? REFUSAL_EXISTS : REFUSAL_INVALID, "%s", error.text);
    free(settings);
    answer_with_commit(running, call, draft);
}

void handle_backend_remove(struct running *running, struct call *call)
{
    uint32_t id;

    if (!call_find_backend(running, call, &id) || !check_declared(running, call, id))
        return;

    struct config *draft = running_draft(running);
    struct error error;

    if (!config_remove_backend(draft, call_text(call, "service"), call_text(call, "address"),
                               &error))
        call_refuse(call, REFUSAL_INVALID, "%s", error.text);
    answer_with_commit(running, call, draft);
}

/* Sets the drain, and the weight if the call has one. Only the backend's service is compiled. */
static void set_backend(struct running *running, struct call *call, uint32_t id, enum drain drain)
{
    const struct service *service = running->snapshot->targets[id].service;
    struct config_backend *backend = running_backend(running, id), before = *backend,
                          after = before;

    before.drain = running_drain(running, id);
    after.drain = drain;
    after.weight = call_number(call, "weight", before.weight);

    struct change_report report = {.dry_run = call_is_dry(call),
                                   .changes = config_diff_backend(service->name, &before, &after)};

    if (!report.dry_run) {
        backend->weight = after.weight;
        /* A drain that the configuration has stays there, so that it goes with the file. */
        backend->drain = backend->drain == drain ? drain : DRAIN_NONE;
        running->runtime->backends[id].drained = backend->drain ? DRAIN_NONE : drain;
        running_update(running, &(struct service_ids){&service->id, 1}, true);
    }
    change_report_log(running, &report);
    answer_with_report(call, true, "changes", &report);
}

void handle_backend_weight(struct running *running, struct call *call)
{
    uint32_t id;

    if (call_find_backend(running, call, &id) && check_declared(running, call, id))
        set_backend(running, call, id, running_drain(running, id));
}

void handle_backend_enable(struct running *running, struct call *call)
{
    uint32_t id;

    if (call_find_backend(running, call, &id) &&
        (!running_backend(running, id)->drain || check_declared(running, call, id)))
        set_backend(running, call, id, DRAIN_NONE);
}

/* Drains, and keeps the answer aside while the call waits. */
static bool start_drain(struct running *running, struct call *call)
{
    struct drain_wait wait = {0};
    uint32_t id;

    if (!call_find_backend(running, call, &id) || !drain_read_wait(call, &wait))
        return false;
    wait.backend = running_backend(running, id)->options.endpoint;
    wait.waits &= !call_is_dry(call);
    call->state = xmemdup(&wait, 1, sizeof(wait));
    set_backend(running, call, id, drain_asked_for(call));
    call->partial = call->result;
    call->result = NULL;
    return true;
}

void handle_backend_drain(struct running *running, struct call *call)
{
    if (!call->state && !start_drain(running, call))
        return;

    const struct drain_wait *wait = call->state;
    struct drain_look look = drain_look(running, call_text(call, "service"), &wait->backend);

    look.draining |= call_is_dry(call);
    drain_judge(call, wait, look);
}
