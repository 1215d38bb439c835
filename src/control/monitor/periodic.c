/* Runs the periodic tasks from one timer. */
#include "periodic.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/engine/inspect.h"

#include "black_holes.h"
#include "conflicts.h"
#include "control/events/event_hub.h"
#include "control/rpc/uploads.h"
#include "control/state/retired.h"
#include "ejection.h"
#include "failing_backends.h"
#include "protect_floods.h"
#include "syn_flood_detect.h"

enum { SECOND_MS = 1000, WARNING_MS = 10000, IN_TRANSIT_MS = 5000 };

/* Drops that mean weir is short of something, rather than that a packet was unwanted. */
static const enum drop shortages[] = {
    DROP_FLOW_TABLE_FULL, DROP_PORTS_EXHAUSTED,     DROP_TUPLE_IN_USE, DROP_HOST_LIMIT,
    DROP_FRAGMENT_LIMIT,  DROP_NEIGHBOR_TABLE_FULL, DROP_HOLD_FULL,    DROP_HANDOFF_FULL,
    DROP_HOST_FULL,       DROP_NO_BUFFER,           DROP_NAT_LOG_FULL,
};

struct periodic {
    struct running *running;
    struct event *timer;
    uint64_t next_second_ms;
    struct {
        uint64_t reported, next_ms;
    } warnings[ARRAY_SIZE(shortages)];
    struct conflicts conflicts;
    struct suspect_backends suspects;
    unsigned searching_worker;
    struct syn_flood_detector detectors[SERVICE_IDS_MAX];
    struct flood_report flood_reports[SERVICE_IDS_MAX];
    uint64_t rescues[SERVICE_IDS_MAX];
};

static void warn_of_drops(struct periodic *periodic, const struct counters *counters,
                          uint64_t now_ms)
{
    for (size_t i = 0; i < ARRAY_SIZE(shortages); i++) {
        uint64_t fresh = counters->drops[shortages[i]] - periodic->warnings[i].reported;

        if (!fresh || now_ms < periodic->warnings[i].next_ms)
            continue;
        log_warning("dropped %" PRIu64 " as %s. %s", fresh, drop_name(shortages[i]),
                    drop_advice(shortages[i]));
        periodic->warnings[i].reported += fresh;
        periodic->warnings[i].next_ms = now_ms + WARNING_MS;
    }
}

/* True if the service's SYN proxy has switched, and that has yet to be published. */
static bool judge_service(struct periodic *periodic, uint32_t id, struct syn_flood_sample sample)
{
    struct running *running = periodic->running;
    const struct service *service = running->snapshot->targets[id].service;
    struct syn_flood_detector *detector = &periodic->detectors[id];
    bool *attacked = &running->runtime->services[id].under_attack;
    struct error cause;

    if (!service || service->options.synproxy != SYNPROXY_AUTO) {
        if (detector->samples) /* or every unused detector would take memory */
            detector->samples = 0;
        return false;
    }
    sample.syns = engines_service_events(running->engines, id, SERVICE_EVENT_SYN);
    sample.half_open = engines_account(running->engines, id).half_open;
    if (syn_flood_detect(detector, &service->options.synproxy_auto, &sample, *attacked, &cause) ==
        *attacked)
        return false;
    *attacked = !*attacked;
    running->registry->services[id].proxy_switches++;
    log_line(*attacked ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "service %s: SYN proxy %s: %s",
             service->name, *attacked ? "on" : "off", cause.text);
    return true;
}

/* All in one snapshot, because a filling table switches every service at once. */
static void switch_proxies(struct periodic *periodic, const struct counters *counters,
                           uint64_t now_ms)
{
    const struct snapshot *snapshot = periodic->running->snapshot;
    struct syn_flood_sample sample = {.now_ms = now_ms, .flow_capacity = counters->flows_capacity};
    LIST(uint32_t) switched = {0};

    /* The two are not read at the same instant. */
    if (counters->flows_active > counters->flows_closed)
        sample.open_flows = counters->flows_active - counters->flows_closed;
    for (uint32_t id = 0; id < service_id_limit(snapshot); id++)
        if (judge_service(periodic, id, sample))
            *APPEND(switched) = id;
    if (switched.count)
        running_update(periodic->running, &(struct service_ids){switched.items, switched.count},
                       false);
    free(switched.items);
}

static void eject_backends(struct periodic *periodic)
{
    struct running *running = periodic->running;
    LIST(uint32_t) changed = {0};

    for (uint32_t i = 0; i < running->snapshot->service_count; i++) {
        const struct service *service = &running->snapshot->services[i];

        if (ejection_look(running, service, &periodic->rescues[service->id]))
            *APPEND(changed) = service->id;
    }
    if (changed.count)
        running_update(running, &(struct service_ids){changed.items, changed.count}, false);
    free(changed.items);
}

static bool release_id(void *context, uint32_t id)
{
    struct running *running = context;
    struct id_entry *entry = &running->registry->entries[id];
    struct account account = engines_account(running->engines, id);

    /* What its flows and packets have left in an event ring is named only when it is read. */
    if (!entry->emptied_ns)
        entry->emptied_ns = clock_ns(CLOCK_MONOTONIC);
    if (!event_hub_has_read(running->event_hub, entry->emptied_ns) ||
        (entry->named_ms && clock_ms() < entry->named_ms + IN_TRANSIT_MS))
        return false;
    engines_forget_service(running->engines, id);
    registry_reclaim(running->registry, id, &account);
    return true;
}

void running_reclaim(struct running *running)
{
    if (compiler_reclaim(running->compiler, running->snapshot, engines_accounts(running->engines),
                         release_id, running))
        registry_follow(running->registry, running->snapshot);
}

static void look_for_problems(struct periodic *periodic, uint64_t now_ms)
{
    conflicts_work(&periodic->conflicts, periodic->running);
    failing_backends_work(&periodic->suspects, periodic->running);
    black_holes_work(periodic->running, &periodic->searching_worker);
    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++)
        problem_log(&periodic->running->problems[problem], problem, now_ms);
}

static void on_tick(evutil_socket_t unused, short what, void *argument)
{
    struct periodic *periodic = argument;
    struct running *running = periodic->running;
    uint64_t now_ms = clock_ms();
    struct counters counters;

    (void)unused, (void)what;
    engines_counters(running->engines, &counters);
    running_free_replaced(running);
    switch_proxies(periodic, &counters, now_ms);
    eject_backends(periodic);
    warn_of_drops(periodic, &counters, now_ms);
    look_for_problems(periodic, now_ms);
    retired_settle(running);
    running_remove_leavers(running);
    for (uint32_t id = 0; id < running->snapshot->target_count; id++)
        if (running->snapshot->targets[id].backend)
            running_check_drain(running, id);
    if (now_ms >= periodic->next_second_ms) {
        running_reclaim(running);
        uploads_expire(running->uploads);
        event_hub_sample_drops(running->event_hub);
        protect_floods_log(running, periodic->flood_reports, now_ms);
        periodic->next_second_ms = now_ms + SECOND_MS;
    }
}

struct periodic *periodic_create(struct event_base *events, struct running *running)
{
    struct periodic *periodic = xcalloc(1, sizeof(*periodic));
    struct timeval period = timeval_of_ms(SYN_FLOOD_SAMPLE_MS);

    periodic->running = running;
    periodic->timer = event_new(events, -1, EV_PERSIST, on_tick, periodic);
    event_add(periodic->timer, &period);
    /* A SYN proxy that the last run left on stays on until this one has seen calm for itself. */
    for (uint32_t id = 0; id < SERVICE_IDS_MAX; id++)
        if (running->runtime->services[id].under_attack)
            periodic->detectors[id].busy_at_ms = clock_ms();
    /* A first look now, so that SYNs are measured from the start. */
    on_tick(-1, EV_TIMEOUT, periodic);
    return periodic;
}

void periodic_free(struct periodic *periodic)
{
    event_free(periodic->timer);
    free(periodic->suspects.items);
    free(periodic);
}
