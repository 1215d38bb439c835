/* A backend gets a history when it first fails, so that those which never do cost no memory. */
#include "history.h"

#include <stdio.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"

#include "control/util/json.h"
#include "health.h"

enum { PERIOD_MS = 5 * 60 * 1000, PERIODS = 12 };

struct backend_history {
    enum backend_state state, finding;
    char cause[HEALTH_CAUSE_SIZE], cause_of_finding[HEALTH_CAUSE_SIZE];
    uint64_t since_ms, downs;
    struct {
        uint32_t number, downs;
    } periods[PERIODS];
};

static struct backend_history *history_of(const struct running *running, uint32_t id)
{
    struct id_entry *entry = &running->registry->entries[id];

    if (!entry->history)
        entry->history = xcalloc(1, sizeof(*entry->history));
    return entry->history;
}

static enum backend_state state_now(const struct running *running, uint32_t id, const char **cause)
{
    const struct backend_runtime *runtime = &running->runtime->backends[id];
    const struct backend_history *history = running->registry->entries[id].history;
    const struct health_status *check = health_of(running->health, id);
    enum backend_state finding = history ? history->finding : BACKEND_UP;

    if (check && (runtime->verdict.failed || runtime->verdict.unreachable)) {
        *cause = *check->cause ? check->cause : "as it was before weir started";
        return runtime->verdict.unreachable ? BACKEND_UNREACHABLE : BACKEND_DOWN;
    }
    if (runtime->ejection.active && finding != BACKEND_NO_RETURN_ROUTE) {
        *cause = connect_failure_text(runtime->ejection.cause);
        return BACKEND_EJECTED;
    }
    *cause = finding == BACKEND_UP ? "" : history->cause_of_finding;
    return finding;
}

static void count_down(struct backend_history *history)
{
    uint32_t number = clock_ms() / PERIOD_MS;
    __typeof__(*history->periods) *period = &history->periods[number % PERIODS];

    period->downs = period->number == number ? period->downs + 1 : 1;
    period->number = number;
    history->downs++;
}

static void review(const struct running *running, uint32_t id, bool counts)
{
    const char *cause;
    enum backend_state state = state_now(running, id, &cause);

    if (state == BACKEND_UP && !running->registry->entries[id].history)
        return;

    struct backend_history *history = history_of(running, id);

    if (state == history->state)
        return;
    if (state == BACKEND_UP || history->state == BACKEND_UP)
        history->since_ms = wall_clock_ms();
    if (history->state == BACKEND_UP && counts)
        count_down(history);
    history->state = state;
    snprintf(history->cause, sizeof(history->cause), "%s", cause);
    /* It may quote a backend, and Prometheus refuses a whole scrape for one byte that is not UTF-8.
     */
    make_utf8(history->cause);
}

void history_set_finding(struct running *running, uint32_t id, enum backend_state finding,
                         const char *cause)
{
    struct backend_history *history = history_of(running, id);

    history->finding = finding;
    snprintf(history->cause_of_finding, sizeof(history->cause_of_finding), "%s", cause);
    review(running, id, true);
}

/* A backend whose service has moved has a new id. What its flows showed was of the old address. */
static void follow_successors(const struct running *running)
{
    struct id_entry *entries = running->registry->entries;

    for (uint32_t id = 0; id < running->snapshot->target_count; id++) {
        uint32_t successor = running->snapshot->targets[id].successor_id;

        if (!entries[id].history || successor == ID_NONE || entries[successor].history)
            continue;
        entries[id].history->finding = BACKEND_UP;
        entries[successor].history = entries[id].history;
        entries[id].history = NULL;
    }
}

static void review_all(const struct running *running, bool counts)
{
    for (uint32_t id = 0; id < running->snapshot->target_count; id++)
        if (running->snapshot->targets[id].backend)
            review(running, id, counts);
}

static void on_commit(void *context, const struct service_ids *updated)
{
    const struct running *running = context;

    if (!updated) {
        follow_successors(running);
        review_all(running, true);
    }
    for (size_t i = 0; updated && i < updated->count; i++) {
        const struct service *service = running->snapshot->targets[updated->items[i]].service;

        for (uint32_t j = 0; j < service->backend_count; j++)
            review(running, service->backends[j].id, true);
    }
}

void history_start(struct running *running)
{
    review_all(running, false);
    running_subscribe(running, on_commit, running);
}

struct backend_report backend_report(const struct running *running, uint32_t id)
{
#define X(id, name) name,
    static const char *const names[] = {BACKEND_STATES(X)};
#undef X
    const struct backend_history *history = running->registry->entries[id].history;
    enum backend_state good = !health_of(running->health, id)                 ? BACKEND_UNCHECKED
                              : running->runtime->backends[id].verdict.passed ? BACKEND_UP
                                                                              : BACKEND_PENDING;
    struct backend_report report = {.works = !history || history->state == BACKEND_UP,
                                    .state = names[good]};

    if (!history)
        return report;
    if (!report.works) {
        report.state = names[history->state];
        report.cause = history->cause;
    }
    report.since_ms = history->since_ms;
    report.downs = history->downs;
    for (unsigned i = 0; i < PERIODS; i++)
        if (history->periods[i].number + PERIODS > clock_ms() / PERIOD_MS)
            report.downs_last_hour += history->periods[i].downs;
    return report;
}
