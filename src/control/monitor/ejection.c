/* When a backend is ejected, for how long, and what brings it back. */
#include "ejection.h"

#include "weir/base/log.h"
#include "weir/engine/inspect.h"

static void note_counts(struct ejection *ejection, const struct backend_account *account)
{
    ejection->accepted = account->accepted;
    ejection->streak = account->streak;
}

static void eject(struct ejection *ejection, const struct eject_options *options,
                  const struct ejection_sample *sample)
{
    /* Each `time` that it has served since takes a doubling back. */
    uint64_t served = (sample->now_ms - ejection->until_ms) / options->time_ms;
    unsigned doublings = ejection->doublings - RTE_MIN(served, (uint64_t)ejection->doublings);
    uint64_t time_ms = (uint64_t)options->time_ms << doublings;

    ejection->active = true;
    ejection->count++;
    ejection->cause = sample->account.cause;
    ejection->doublings = doublings + (time_ms < options->max_time_ms);
    ejection->until_ms = sample->now_ms + RTE_MIN(time_ms, (uint64_t)options->max_time_ms);
}

bool ejection_judge(struct ejection *ejection, const struct eject_options *options,
                    const struct ejection_sample *sample)
{
    const struct backend_account *account = &sample->account;
    bool has_accepted = account->accepted != ejection->accepted;

    if (ejection->active) {
        /* Retries still come to it when no other is left. */
        if (sample->now_ms < ejection->until_ms && !has_accepted && !sample->is_down &&
            options->failures)
            return false;
        ejection->active = false;
        ejection->until_ms = sample->now_ms;
    } else {
        /* Its streak outlasts an ejection, so until it has accepted a flow one failure will do. */
        if (!options->failures || account->streak < options->failures || sample->is_down ||
            !sample->has_replacement || (!has_accepted && account->streak <= ejection->streak))
            return false;
        eject(ejection, options, sample);
    }
    note_counts(ejection, account);
    return true;
}

/* By the run-time state, which is ahead of the snapshot within a look. */
static bool is_in_service(const struct running *running, uint32_t id)
{
    const struct id_status *status = &running->snapshot->statuses[id];

    return (status->eligible || status->spare) && !running->runtime->backends[id].ejection.active;
}

static bool has_replacement(const struct running *running, const struct service *service,
                            const struct backend *backend)
{
    for (uint32_t i = 0; i < service->backend_count; i++)
        if (&service->backends[i] != backend && is_in_service(running, service->backends[i].id) &&
            service_joins(service, &backend->options.endpoint.addr,
                          &service->backends[i].options.endpoint.addr))
            return true;
    return false;
}

static void log_change(const struct service *service, const struct backend *backend,
                       const struct ejection *ejection, const struct ejection_sample *sample)
{
    struct text name = backend_text(&backend->options.endpoint);

    if (ejection->active)
        log_warning("service %s: backend %s is ejected for %g s: it failed %u new flows in a row "
                    "that others then took; %s",
                    service->name, name.text, (double)(ejection->until_ms - sample->now_ms) / 1000,
                    ejection->streak, connect_failure_text(ejection->cause));
    else if (!sample->is_down)
        log_info("service %s: backend %s is no longer ejected", service->name, name.text);
}

static bool look_at_backend(struct running *running, const struct service *service,
                            const struct backend *backend)
{
    struct backend_runtime *state = &running->runtime->backends[backend->id];
    struct ejection_sample sample = {
        .now_ms = dataplane_now_ms(running->dataplane),
        .account = engines_backend_account(running->engines, backend->id),
        .is_down = state->verdict.failed,
    };

    sample.has_replacement = sample.account.streak && has_replacement(running, service, backend);
    if (!ejection_judge(&state->ejection, &service->options.eject, &sample))
        return false;
    log_change(service, backend, &state->ejection, &sample);
    return true;
}

bool ejection_look(struct running *running, const struct service *service, uint64_t *rescues)
{
    uint64_t before = *rescues;
    bool changed = false;

    /* A streak grows only with this count, so a quiet service costs one sum and not one each. */
    *rescues = engines_service_events(running->engines, service->id, SERVICE_EVENT_RETRY_SUCCEEDED);
    for (uint32_t i = 0; i < service->backend_count; i++)
        if (*rescues != before ||
            running->runtime->backends[service->backends[i].id].ejection.active)
            changed |= look_at_backend(running, service, &service->backends[i]);
    return changed;
}
