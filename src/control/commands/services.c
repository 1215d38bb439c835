/* The listing of services and their backends. */
#include <stdlib.h>

#include "weir/base/buffer.h"
#include "weir/base/clock.h"
#include "weir/config/words.h"
#include "weir/engine/inspect.h"
#include "weir/policy/schedule.h"

#include "control/dns/dns.h"
#include "control/health/health.h"
#include "control/health/history.h"
#include "handlers.h"

/* An answer ends with the service that brings it to this many addresses and backends. */
enum { ANSWER_ROWS = 512 };

static void add_usage(json_t *object, const struct account *account,
                      const struct traffic_sum *traffic)
{
    json_t *usage = OBJECT_OF({
        {"flows", json_count(account->flows)},
        {"open", json_count(account->open)},
        {"half_open", json_count(account->half_open)},
        {"created", json_count(account->created)},
        {"packets_in", json_count(traffic->packets[ORIGINAL])},
        {"bytes_in", json_count(traffic->bytes[ORIGINAL])},
        {"packets_out", json_count(traffic->packets[REPLY])},
        {"bytes_out", json_count(traffic->bytes[REPLY])},
    });

    json_object_update_new(object, usage);
}

static const char *verdict_of(const struct config_health *check,
                              const struct health_verdict *verdict)
{
    if (check->type == HEALTH_NONE)
        return "unchecked";
    return verdict_is_down(check, *verdict) ? "down" : "up";
}

static json_t *check_json(const struct health_status *status)
{
    if (!status)
        return json_null();

    return OBJECT_OF({
        {"passes", json_count(status->passes)},
        {"failures", json_count(status->failures)},
        {"streak", json_count(status->streak)},
        {"cause", *status->cause ? json_text(status->cause) : json_null()},
    });
}

static json_t *ejection_json(const struct running *running, const struct ejection *ejection)
{
    uint64_t now_ms = dataplane_now_ms(running->dataplane);

    if (!ejection->active)
        return json_null();
    return OBJECT_OF({
        {"cause", json_text(connect_failure_text(ejection->cause))},
        {"remaining_ms", json_count(ejection->until_ms - RTE_MIN(now_ms, ejection->until_ms))},
    });
}

/* What retries, ejection, a slow start and a drain make of it. */
static void add_standing(json_t *object, const struct running *running, uint32_t id)
{
    const struct ejection *ejection = &running->runtime->backends[id].ejection;
    uint32_t share =
        slow_start_share(running->snapshot->targets[id].service, &running->snapshot->statuses[id],
                         dataplane_now_ms(running->dataplane));
    json_t *standing = OBJECT_OF({
        {"connect_failures", json_count(engines_backend_account(running->engines, id).failures)},
        {"ejected", ejection_json(running, ejection)},
        {"ejections", json_count(ejection->count)},
        {"slow_start_percent",
         share < FULL_SHARE ? json_count(share * 100 / FULL_SHARE) : json_null()},
        {"keep_clients", json_boolean(running_drain(running, id) == DRAIN_KEEP_CLIENTS)},
        {"clients", json_count(running_kept_clients(running, id))},
    });

    json_object_update_new(object, standing);
}

void json_add_backend_state(json_t *object, const struct running *running, uint32_t id)
{
    struct backend_report report = backend_report(running, id);
    uint64_t since_ms = report.since_ms, now_ms = wall_clock_ms();

    json_object_update_new(
        object,
        OBJECT_OF({
            {"state", json_text(report.state)},
            {"cause", json_text(report.cause)},
            {"since", json_text(since_ms ? time_text(since_ms * 1000000).text : NULL)},
            {"for_ms", since_ms ? json_count(now_ms - RTE_MIN(since_ms, now_ms)) : json_null()},
            {"downs", json_count(report.downs)},
            {"downs_last_hour", json_count(report.downs_last_hour)},
        }));
}

static json_t *backend_json(const struct running *running, size_t service, size_t index)
{
    const struct config_service *owner = &running->config->services.items[service];
    const struct backend *backend = &running->snapshot->services[service].backends[index];
    const struct id_status *status = &running->snapshot->statuses[backend->id];
    const struct health_verdict *verdict = &running->runtime->backends[backend->id].verdict;
    struct account account = registry_account(running->registry, running->engines, backend->id);
    struct traffic_sum traffic = {0};
    json_t *object = OBJECT_OF({
        {"address", json_text(backend_text(&backend->options.endpoint).text)},
        {"dns", json_text(running_backend_dns(running, backend->id))},
        {"health",
         json_text(verdict_of(config_check_of(owner, &owner->backends.items[index]), verdict))},
        {"reachable", json_boolean(!verdict->unreachable)},
        {"check", check_json(health_of(running->health, backend->id))},
        {"weight", json_count(status->weight)},
        {"drain", json_boolean(running_is_draining(running, backend->id))},
        {"backup", json_boolean(backend->options.backup)},
        {"max_connections", json_count(backend->options.max_connections)},
        {"eligible", json_boolean(status->eligible)},
    });

    add_standing(object, running, backend->id);
    json_add_backend_state(object, running, backend->id);
    traffic_add(&traffic, &account);
    add_usage(object, &account, &traffic);
    return object;
}

static json_t *events_json(const struct engines *engines, uint32_t id)
{
    json_t *events = json_object();

#define X(event, name)                \
    json_object_set_new(events, name, \
                        json_count(engines_service_events(engines, id, SERVICE_EVENT_##event)));
    SERVICE_EVENTS(X)
#undef X
    return events;
}

static json_t *names_json(const struct running *running, const struct config_service *service)
{
    json_t *names = json_array();

    for (size_t i = 0; i < service->dns_backends.count; i++) {
        const char *name = service->dns_backends.items[i].dns;
        const struct dns_status *status = dns_status(running, service->name, name);
        json_t *object = OBJECT_OF({
            {"name", json_text(name)},
            {"lookups", json_count(status->lookups)},
            {"failures", json_count(status->failures)},
            {"age_ms",
             status->answered_ms ? json_count(clock_ms() - status->answered_ms) : json_null()},
            {"cause", json_text(*status->cause.text ? status->cause.text : NULL)},
        });

        json_array_append_new(names, object);
    }
    return names;
}

static json_t *setting_list_json(const struct running *running, size_t index, const char *key)
{
    struct lines values = config_service_setting(running->config, index, key);
    json_t *list = json_array();

    for (size_t i = 0; i < values.count; i++)
        json_array_append_new(list, json_text(values.items[i]));
    lines_free(&values);
    return list;
}

/* Several values are joined by commas. */
static json_t *setting_json(const struct running *running, size_t index, const char *key)
{
    struct lines values = config_service_setting(running->config, index, key);
    struct buffer buffer;

    buffer_open(&buffer);
    for (size_t i = 0; i < values.count; i++)
        fprintf(buffer.out, "%s%s", i ? "," : "", values.items[i]);

    char *text = buffer_close(&buffer);
    json_t *value = json_text(text);

    free(text);
    lines_free(&values);
    return value;
}

static json_t *service_json(const struct running *running, size_t index)
{
    const struct service *service = &running->snapshot->services[index];
    struct account account = engines_account(running->engines, service->id);
    struct traffic_sum traffic = registry_traffic(running->registry, running->engines, service);
    json_t *backends = json_array();
    json_t *object = OBJECT_OF({
        {"name", json_text(service->name)},
        {"listen", setting_json(running, index, "listen")},
        {"protocol", setting_json(running, index, "protocol")},
        {"addresses", setting_list_json(running, index, "listen")},
        {"protocols", setting_list_json(running, index, "protocol")},
        {"mode", setting_json(running, index, "mode")},
        {"scheduler", setting_json(running, index, "scheduler")},
        {"pool", json_text(service->pool ? service->pool->name : NULL)},
        {"too_few_healthy",
         json_boolean(service_has_too_few(&running->config->services.items[index], service,
                                          running->runtime))},
        {"synproxy",
         OBJECT_OF({
             {"mode", setting_json(running, index, "synproxy")},
             {"active", json_boolean(service_is_proxying(running->snapshot, service))},
             {"switches", json_count(running->registry->services[service->id].proxy_switches)},
         })},
    });

    add_usage(object, &account, &traffic);
    json_object_set_new(object, "events", events_json(running->engines, service->id));
    json_object_set_new(object, "dns",
                        names_json(running, &running->config->services.items[index]));
    for (size_t i = 0; i < service->backend_count; i++)
        json_array_append_new(backends, backend_json(running, index, i));
    json_object_set_new(object, "backends", backends);
    return object;
}

void handle_services(struct running *running, struct call *call)
{
    const char *only = call_text(call, "service");
    size_t next = call_number(call, "cursor", 0), end = running->snapshot->service_count;

    if (only && !call_find_service(running->config, call, only, &next))
        return;
    if (only)
        end = next + 1;

    json_t *services = json_array();

    /* So that a verdict and the counts behind it agree, and it is in force once it is shown. */
    health_flush(running->health);
    running_await_updates(running);
    for (size_t rows = 0; next < end && rows < ANSWER_ROWS; next++) {
        json_array_append_new(services, service_json(running, next));
        rows += running->snapshot->services[next].listen.count +
                running->snapshot->services[next].backend_count;
    }
    call->result = json_pack("{so so}", "services", services, "cursor",
                             next < end ? json_count(next) : json_null());
}
