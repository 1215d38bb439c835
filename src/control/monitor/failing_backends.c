/*
 * One failure may be a loss, and a run of them may fall between two checks. So a backend must fail
 * connections in two rounds, with a check that passes after each, and accept none all the while.
 * If it is silent to flows and yet takes a check's connection on the same port, its replies are
 * going elsewhere. Any other check would pass with a full listen queue too.
 */
#include "failing_backends.h"

#include "weir/base/clock.h"
#include "weir/engine/inspect.h"

#include "control/health/health.h"
#include "control/health/history.h"

enum { ROUNDS = 2, UNCHECKED_ROUND_MS = 1000 };

static struct health_status check_of(const struct running *running, uint32_t id)
{
    const struct health_status *check = health_of(running->health, id);

    return check ? *check : (struct health_status){0};
}

static bool round_is_over(const struct running *running, const struct suspect_backend *suspect)
{
    const struct health_status *check = health_of(running->health, suspect->latest.id);

    return check ? check->passes > suspect->passes
                 : clock_ms() >= suspect->round_ms + UNCHECKED_ROUND_MS;
}

/* Of a range of ports, most are closed. */
static bool must_listen(const struct target *target, uint16_t port)
{
    for (size_t i = 0; i < target->service->listen.count; i++) {
        struct port_range ports = target->service->listen.items[i].ports;

        if (ports.first == port && ports.last == port)
            return true;
    }
    return target->backend->options.endpoint.port;
}

static const struct target *backend_of(const struct running *running, uint32_t id)
{
    const struct snapshot *snapshot = running->snapshot;

    return id < snapshot->target_count && snapshot->targets[id].backend ? &snapshot->targets[id]
                                                                        : NULL;
}

static uint64_t replies_of(const struct running *running, uint32_t id)
{
    return engines_account(running->engines, id).traffic[REPLY].packets;
}

struct hearing {
    struct suspect_backends *suspects;
    const struct running *running;
};

static void note_failure(void *hearing, const struct symptom *failure)
{
    struct suspect_backends *suspects = ((struct hearing *)hearing)->suspects;
    const struct running *running = ((struct hearing *)hearing)->running;
    const struct target *target = backend_of(running, failure->id);
    size_t at = 0;

    if (!target || !must_listen(target, ntohs(failure->tuple.src_port)))
        return;
    while (at < suspects->count && suspects->items[at].latest.id != failure->id)
        at++;
    if (at == suspects->count)
        *APPEND(*suspects) = (struct suspect_backend){
            .accepted = accounts_accepted(engines_accounts(running->engines), failure->id),
            .replies = replies_of(running, failure->id),
            .failures = check_of(running, failure->id).failures};

    struct suspect_backend *suspect = &suspects->items[at];

    suspect->latest = *failure;
    if (suspect->rounds && (suspect->rounds == ROUNDS || !round_is_over(running, suspect)))
        return;
    suspect->rounds++;
    suspect->round_ms = clock_ms();
    suspect->passes = check_of(running, failure->id).passes;
}

static bool is_cleared(const struct running *running, const struct suspect_backend *suspect)
{
    uint32_t id = suspect->latest.id;
    struct health_status check = check_of(running, id);

    return check.failures != suspect->failures || check.unreachable ||
           running_is_draining(running, id) ||
           accounts_accepted(engines_accounts(running->engines), id) != suspect->accepted;
}

static void name_missing_route(struct running *running, const struct symptom *failure)
{
    const struct target *target = backend_of(running, failure->id);
    struct problem_record *record = &running->problems[PROBLEM_NO_RETURN_ROUTE];
    struct error cause, what;

    fail(&cause, "no reply to %s reaches weir", addr_text(&failure->tuple.dst).text);
    history_set_finding(running, failure->id, BACKEND_NO_RETURN_ROUTE, cause.text);
    fail(&what, "service %s: backend %s passes its check, but %s", target->service->name,
         backend_text(&target->backend->options.endpoint).text, cause.text);
    problem_note(record, &what, clock_ms());
    record->count++;
}

/* That it took connections before proves nothing, since a route can go at any time. */
static void name_silence(struct running *running, const struct suspect_backend *suspect)
{
    const struct symptom *failure = &suspect->latest;
    struct error cause;

    if (health_connects_to(running->health, failure->id, ntohs(failure->tuple.src_port))) {
        name_missing_route(running, failure);
        return;
    }
    if (replies_of(running, failure->id) != suspect->replies)
        fail(&cause,
             "silent to SYNs, though it replies on open flows: its listen queue may be full");
    else
        fail(&cause, "its listen queue is full, or no reply to %s reaches weir",
             addr_text(&failure->tuple.dst).text);
    history_set_finding(running, failure->id, BACKEND_FAILING, cause.text);
}

/* False once it is a suspect no more. */
static bool judge(struct running *running, struct suspect_backend *suspect)
{
    const struct symptom *latest = &suspect->latest;

    if (!backend_of(running, latest->id))
        return false;
    if (is_cleared(running, suspect)) {
        if (suspect->is_named)
            history_set_finding(running, latest->id, BACKEND_UP, "");
        return false;
    }
    if (suspect->is_named || suspect->rounds < ROUNDS || !round_is_over(running, suspect))
        return true;
    suspect->is_named = true;
    if (latest->cause == CONNECT_SILENT && health_of(running->health, latest->id))
        name_silence(running, suspect);
    else
        history_set_finding(running, latest->id, BACKEND_FAILING,
                            connect_failure_text(latest->cause));
    return true;
}

void failing_backends_work(struct suspect_backends *suspects, struct running *running)
{
    struct hearing hearing = {suspects, running};
    size_t kept = 0;

    for (size_t i = 0; i < suspects->count; i++)
        if (judge(running, &suspects->items[i]))
            suspects->items[kept++] = suspects->items[i];
    suspects->count = kept;
    engines_take_symptoms(running->engines, SYMPTOM_REFUSAL, note_failure, &hearing);
    engines_take_symptoms(running->engines, SYMPTOM_SILENCE, note_failure, &hearing);
}
