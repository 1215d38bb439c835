/* When each check runs, and what its result does to the verdict. */
#include "check.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"
#include "weir/net/keyed_hash.h"

#include "probe_tls.h"

enum {
    IN_FLIGHT_MAX = 8192,
    STARTS_IN_A_TURN = 32, /* of the event loop, so that commands are answered in between */
    WARNING_GAP_MS = 60000,
    /* After silence, neighbors have time to answer a question and its first repeat. */
    NEIGHBOR_QUERY_MS = 600,
    NEIGHBOR_QUERY_STEP_MS = 25,
};

static void arm(struct event *timer, uint64_t ms)
{
    struct timeval delay = timeval_of_ms(ms);

    if (!evtimer_pending(timer, NULL))
        evtimer_add(timer, &delay);
}

/* The check whose turn it is, or NULL. */
static struct backend_check *next_to_start(const struct checker *checker)
{
    for (const struct check_queue *queue = checker->queues; queue < checker->queues + QUEUES;
         queue++)
        if (!TAILQ_EMPTY(&queue->waiting) && queue->in_flight < queue->in_flight_max)
            return TAILQ_FIRST(&queue->waiting);
    return NULL;
}

static void start_soon(struct checker *checker)
{
    if (next_to_start(checker))
        arm(checker->start_timer, 0);
}

static void warn_untried(const struct backend_check *check)
{
    struct checker *checker = check->group->checker;
    uint64_t now = clock_ms();

    if (now < checker->next_warning_ms)
        return;
    checker->next_warning_ms = now + WARNING_GAP_MS;
    log_warning("service %s: backend %s is not being checked: %s", check->group->service,
                backend_text(&check->aim.backend).text, check->status.cause);
}

static void weigh(struct backend_check *check, enum evidence evidence)
{
    const struct health_status *status = &check->status, before = *status;
    const char *service = check->group->service;

    verdict_weigh(&check->status, settings_of(check), evidence);
    if (status->failed && !before.failed)
        log_warning("service %s: backend %s is down: %s", service,
                    backend_text(&check->aim.backend).text, status->cause);
    else if (before.failed && !status->failed)
        log_info("service %s: backend %s is up", service, backend_text(&check->aim.backend).text);
    if (status->failed != before.failed || status->passed != before.passed ||
        status->unreachable != before.unreachable)
        check->group->checker->changed(check->group->checker->context, check->group);
}

static void schedule_next(struct backend_check *check, uint64_t now)
{
    const struct config_health *settings = settings_of(check);
    uint64_t next = check->due_ms + settings->interval_ms;

    /* Checks that were missed are skipped whole, so that each keeps its place in the interval. */
    if (next + settings->timeout_ms < now)
        next = now + settings->interval_ms - (now - next) % settings->interval_ms;
    check->due_ms = next;
    arm(check->timer, next > now ? next - now : 0);
}

/* If the check does not count, its result's cause says why. */
static enum evidence weigh_silence(struct backend_check *check, struct paths *paths, uint64_t now)
{
    struct error cause;
    enum silence silence =
        paths_explain_silence(paths, &check->aim.backend.addr, check->started_ms,
                              now >= check->ended_ms + NEIGHBOR_QUERY_MS, &cause);

    if (silence == SILENCE_UNDECIDED)
        return EVIDENCE_UNDECIDED;
    if (silence == SILENCE_REMOTE)
        return EVIDENCE_FAILURE;
    /* A backend that has never passed has no good verdict to keep. */
    if (silence == SILENCE_AMBIGUOUS || (silence == SILENCE_NEW_LINK && !check->status.passed))
        return EVIDENCE_DOUBTFUL_FAILURE;
    snprintf(check->result.cause, HEALTH_CAUSE_SIZE, "cannot reach it: %.*s",
             (int)(HEALTH_CAUSE_SIZE - sizeof("cannot reach it: ")), cause.text);
    return EVIDENCE_NO_PATH;
}

/* What the result says of the backend, given the state of weir's path to it. */
static enum evidence evidence_of(struct backend_check *check, uint64_t now)
{
    struct paths *paths = check->group->checker->paths;
    enum outcome outcome = check->result.outcome;

    if (outcome == OUTCOME_UNTRIED)
        return paths && paths_to(paths, &check->aim.backend.addr) == PATH_DOWN ? EVIDENCE_NO_PATH
                                                                               : EVIDENCE_NONE;
    if (paths && outcome == OUTCOME_SILENT)
        return weigh_silence(check, paths, now);
    /* A program may have gone another way, or nowhere. */
    if (paths && settings_of(check)->type != HEALTH_EXEC)
        paths_note_answer(paths, &check->aim.backend.addr);
    return outcome == OUTCOME_PASSED ? EVIDENCE_PASS : EVIDENCE_FAILURE;
}

static void finish_check(struct backend_check *check)
{
    struct probe_result *result = &check->result;
    uint64_t now = clock_ms();
    enum evidence evidence = evidence_of(check, now);

    if (evidence == EVIDENCE_UNDECIDED) {
        arm(check->timer, NEIGHBOR_QUERY_STEP_MS);
        return;
    }
    if (evidence != EVIDENCE_PASS)
        memcpy(check->status.cause, result->cause, sizeof(result->cause));
    if (evidence == EVIDENCE_NONE || evidence == EVIDENCE_NO_PATH)
        warn_untried(check);
    if (evidence != EVIDENCE_NONE) {
        check->status.answers = result->outcome <= OUTCOME_FAILED;
        weigh(check, evidence);
    }
    result->outcome = OUTCOME_PENDING;
    schedule_next(check, now);
}

static void on_result(void *context, const struct probe_result *result)
{
    struct backend_check *check = context;

    check->probe = NULL;
    check->queue->in_flight--;
    check->queue = NULL;
    check->result = *result;
    check->ended_ms = clock_ms();
    finish_check(check);
    start_soon(check->group->checker);
}

static void start_check(struct backend_check *check)
{
    struct checker *checker = check->group->checker;
    const struct check_aim *aim = &check->aim;

    TAILQ_REMOVE(&check->queue->waiting, check, link);
    check->queue->in_flight++;
    check->started_ms = clock_ms();
    check->probe = probe_start(&(struct probe_order){
        .base = checker->base,
        .tls = checker->tls,
        .runner = &checker->runner,
        .service = check->group->service,
        .settings = settings_of(check),
        .target = aim->target,
        .origin = checker->paths
                      ? paths_origin(checker->paths, &aim->backend.addr, &aim->target.addr)
                      : (struct probe_origin){0},
        .direct = settings_of(check)->target == CHECK_SERVICE ? checker->direct : NULL,
        .backend = aim->id,
        .client_address = aim->client_address,
        .done = on_result,
        .context = check,
    });
}

static void on_start_timer(evutil_socket_t unused, short what, void *argument)
{
    struct checker *checker = argument;

    (void)unused, (void)what;
    for (unsigned started = 0; started < STARTS_IN_A_TURN && next_to_start(checker); started++)
        start_check(next_to_start(checker));
    start_soon(checker);
}

static void on_due(evutil_socket_t unused, short what, void *argument)
{
    struct backend_check *check = argument;

    (void)unused, (void)what;
    if (check->result.outcome != OUTCOME_PENDING) {
        finish_check(check);
        return;
    }
    check->queue =
        &check->group->checker
             ->queues[settings_of(check)->type == HEALTH_EXEC ? QUEUE_PROGRAMS : QUEUE_SOCKETS];
    TAILQ_INSERT_TAIL(&check->queue->waiting, check, link);
    start_soon(check->group->checker);
}

static void check_stop(struct backend_check *check)
{
    evtimer_del(check->timer);
    check->result.outcome = OUTCOME_PENDING;
    if (check->probe) {
        probe_cancel(check->probe);
        check->queue->in_flight--;
        start_soon(check->group->checker);
    } else if (check->queue) {
        TAILQ_REMOVE(&check->queue->waiting, check, link);
    }
    check->probe = NULL;
    check->queue = NULL;
}

/* At once. Multiples of the golden ratio spread the later ones evenly over the interval. */
static void backend_check_restart(struct backend_check *check)
{
    uint32_t phase = (check->group->checker->scheduled++ * GOLDEN_RATIO_64) >> 32;

    check_stop(check);
    check->due_ms = clock_ms() - hash_scale(phase, settings_of(check)->interval_ms);
    on_due(-1, EV_TIMEOUT, check);
}

struct backend_check *backend_check_create(struct check_group *group, struct health_verdict verdict)
{
    struct backend_check *check = xcalloc(1, sizeof(*check));

    check->group = group;
    check->timer = evtimer_new(group->checker->base, on_due, check);
    check->status = verdict_resume(verdict);
    return check;
}

/* Stops the check first, whose probe points to them. */
static void set_own_settings(struct backend_check *check, const struct config_health *own)
{
    check_stop(check);
    if (check->own)
        config_health_free(check->own);
    free(check->own);
    check->own =
        own ? xmemdup((struct config_health[]){config_health_copy(own)}, 1, sizeof(*own)) : NULL;
}

void backend_check_aim(struct backend_check *check, const struct check_aim *aim,
                       const struct config_health *own, bool group_changed)
{
    bool same_settings =
        own ? check->own && config_health_equal(own, check->own) : !check->own && !group_changed;
    bool same_aim = aim->id == check->aim.id && aim->target.port == check->aim.target.port &&
                    addr_equal(&aim->target.addr, &check->aim.target.addr);

    check->aim = *aim;
    if (same_settings && same_aim)
        return;
    set_own_settings(check, own);
    backend_check_restart(check);
}

void backend_check_free(struct backend_check *check)
{
    set_own_settings(check, NULL);
    event_free(check->timer);
    free(check);
}

/* Neither a failed backend's flows nor a backend that can be reached again wait for a check. */
void backend_check_review_path(struct backend_check *check)
{
    enum path_state state = paths_to(check->group->checker->paths, &check->aim.backend.addr);

    if (state != PATH_UP && check->status.failed && !check->status.unreachable)
        weigh(check, EVIDENCE_NO_PATH);
    else if (state != PATH_DOWN && check->status.in_doubt && check->path > state)
        backend_check_restart(check);
    check->path = state;
}

/* Half of the descriptors are left for everything else. */
static unsigned claim_descriptors(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    return limit.rlim_cur / 2 < IN_FLIGHT_MAX ? limit.rlim_cur / 2 : IN_FLIGHT_MAX;
}

void checker_start(struct checker *checker)
{
    /* OpenSSL writes to its sockets with plain write(). */
    signal(SIGPIPE, SIG_IGN);
    checker->tls = tls_contexts_create();
    checker->start_timer = evtimer_new(checker->base, on_start_timer, checker);
    checker->queues[QUEUE_SOCKETS].in_flight_max = claim_descriptors();
    checker->queues[QUEUE_PROGRAMS].in_flight_max = EXECS_MAX;
    for (unsigned i = 0; i < QUEUES; i++)
        TAILQ_INIT(&checker->queues[i].waiting);
}

void checker_stop(struct checker *checker)
{
    event_free(checker->start_timer);
    tls_contexts_free(checker->tls);
    exec_runner_stop(&checker->runner);
}
