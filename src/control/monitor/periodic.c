#include "periodic.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/engine/inspect.h"

#include "control/state/retired.h"

enum { RECLAIM_MS = 1000, WARNING_MS = 10000 };

/* Drops that mean weir is short of something, rather than that a packet was unwanted. */
static const enum drop shortages[] = {
    DROP_FLOW_TABLE_FULL, DROP_PORTS_EXHAUSTED,     DROP_TUPLE_IN_USE, DROP_HOST_LIMIT,
    DROP_FRAGMENT_LIMIT,  DROP_NEIGHBOR_TABLE_FULL, DROP_HOLD_FULL,    DROP_HANDOFF_FULL,
    DROP_HOST_FULL,       DROP_NO_BUFFER,
};

struct monitor {
    struct running *running;
    struct event *timer;
    uint64_t next_reclaim_ms;
    struct {
        uint64_t reported, next_ms;
    } warnings[ARRAY_SIZE(shortages)];
};

static void warn_of_drops(struct monitor *monitor, const struct counters *counters, uint64_t now_ms)
{
    for (size_t i = 0; i < ARRAY_SIZE(shortages); i++) {
        uint64_t fresh = counters->drops[shortages[i]] - monitor->warnings[i].reported;

        if (!fresh || now_ms < monitor->warnings[i].next_ms)
            continue;
        log_warning("dropped %" PRIu64 " as %s. %s", fresh, drop_name(shortages[i]),
                    drop_advice(shortages[i]));
        monitor->warnings[i].reported += fresh;
        monitor->warnings[i].next_ms = now_ms + WARNING_MS;
    }
}

/* The cause of a switch that is due in this service, or NULL. */
static char *judge_service(struct running *running, size_t index, struct attack_sample sample)
{
    const struct config_service *service = &running->config->services.items[index];
    uint32_t id = running->snapshot->services[index].id;
    struct attack_watch *watch = &running->registry->services[id].watch;
    struct error cause;

    if (service->options.synproxy != SYNPROXY_AUTO) {
        watch->samples = 0;
        return NULL;
    }
    sample.syns = engines_service_events(running->engines, id, SERVICE_EVENT_SYN);
    sample.half_open = engines_account(running->engines, id).half_open;

    bool now = attack_judge(watch, &service->options.synproxy_auto, &sample, service->under_attack,
                            &cause);

    return now == service->under_attack ? NULL : xstrdup(cause.text);
}

static void note_switch(struct running *running, size_t index, const char *cause)
{
    const struct config_service *service = &running->config->services.items[index];

    running->registry->services[running->snapshot->services[index].id].proxy_switches++;
    log_line(service->under_attack ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
             "service %s: SYN proxy %s: %s", service->name, service->under_attack ? "on" : "off",
             cause);
}

/* All in one snapshot, because a filling table switches every service at once. */
static void switch_proxies(struct running *running, const struct counters *counters,
                           uint64_t now_ms)
{
    size_t count = running->config->services.count;
    char **causes = xcalloc(count, sizeof(*causes));
    struct config *draft = NULL;
    struct error error;
    struct attack_sample sample = {.now_ms = now_ms, .flow_capacity = counters->flows_capacity};

    /* The two are not read at the same instant. */
    if (counters->flows_active > counters->flows_closed)
        sample.open_flows = counters->flows_active - counters->flows_closed;
    for (size_t i = 0; i < count; i++) {
        causes[i] = judge_service(running, i, sample);
        if (!causes[i])
            continue;
        draft = draft ? draft : running_draft(running);
        draft->services.items[i].under_attack ^= true;
    }

    bool switched = draft && running_commit(running, draft, FATE_FINISH, &error);

    if (draft && !switched)
        log_error("cannot switch a SYN proxy: %s", error.text);
    for (size_t i = 0; i < count; i++) {
        if (switched && causes[i])
            note_switch(running, i, causes[i]);
        free(causes[i]);
    }
    free(causes);
}

static void on_round(evutil_socket_t unused, short what, void *argument)
{
    struct monitor *monitor = argument;
    struct running *running = monitor->running;
    uint64_t now_ms = clock_ms();
    struct counters counters;

    (void)unused, (void)what;
    engines_counters(running->engines, &counters);
    switch_proxies(running, &counters, now_ms);
    warn_of_drops(monitor, &counters, now_ms);
    retired_settle(running);
    for (size_t i = 0; i < running->config->services.count; i++)
        for (size_t j = 0; j < running->config->services.items[i].backends.count; j++)
            running_check_drain(running, i, j);
    if (now_ms >= monitor->next_reclaim_ms) {
        running_reclaim(running);
        monitor->next_reclaim_ms = now_ms + RECLAIM_MS;
    }
}

struct monitor *monitor_create(struct event_base *events, struct running *running)
{
    struct monitor *monitor = xcalloc(1, sizeof(*monitor));
    struct timeval period = timeval_of_ms(ATTACK_SAMPLE_MS);

    monitor->running = running;
    monitor->timer = event_new(events, -1, EV_PERSIST, on_round, monitor);
    event_add(monitor->timer, &period);
    /* A first look now, so that SYNs are measured from the start. */
    on_round(-1, EV_TIMEOUT, monitor);
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    event_free(monitor->timer);
    free(monitor);
}
