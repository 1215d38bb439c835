/* When each check runs, and what its result does to the verdict. */
#include "check.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/net/keyed_hash.h"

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

static void start_soon(struct checker *checker)
{
    if (!TAILQ_EMPTY(&checker->queue) && checker->in_flight < checker->in_flight_max)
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
                backend_text(&check->backend).text, check->status.cause);
}

static void weigh(struct backend_check *check, enum evidence evidence)
{
    const struct health_status *status = &check->status, before = *status;
    const char *service = check->group->service;

    verdict_weigh(&check->status, &check->group->settings, evidence);
    if (status->failed && !before.failed)
        log_warning("service %s: backend %s is down: %s", service,
                    backend_text(&check->backend).text, status->cause);
    else if (before.failed && !status->failed)
        log_info("service %s: backend %s is up", service, backend_text(&check->backend).text);
    if (status->failed != before.failed || status->passed != before.passed ||
        status->unreachable != before.unreachable)
        check->group->checker->changed(check->group->checker->context, check->group);
}

static void schedule_next(struct backend_check *check, uint64_t now)
{
    const struct config_health *settings = &check->group->settings;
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
        paths_explain_silence(paths, &check->backend.addr, check->started_ms,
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
        return paths && paths_to(paths, &check->backend.addr) == PATH_DOWN ? EVIDENCE_NO_PATH
                                                                           : EVIDENCE_NONE;
    if (paths && outcome == OUTCOME_SILENT)
        return weigh_silence(check, paths, now);
    if (paths)
        paths_note_answer(paths, &check->backend.addr);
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
    check->group->checker->in_flight--;
    check->result = *result;
    check->ended_ms = clock_ms();
    finish_check(check);
    start_soon(check->group->checker);
}

static void dequeue(struct backend_check *check)
{
    if (check->queued)
        TAILQ_REMOVE(&check->group->checker->queue, check, queue);
    check->queued = false;
}

/* Whether the service's own connections go to that port of the backend. */
static bool is_served_on(const struct backend_check *check, uint16_t port)
{
    const struct port_range *ports = &check->group->service_ports;

    return check->backend.port ? port == check->backend.port
                               : port >= ports->first && port <= ports->last;
}

static void start_check(struct backend_check *check)
{
    const struct check_group *group = check->group;
    const struct paths *paths = group->checker->paths;
    uint16_t usual_port = check->backend.port ? check->backend.port : group->service_ports.first;
    uint16_t port = group->settings.port ? group->settings.port : usual_port;

    dequeue(check);
    group->checker->in_flight++;
    check->started_ms = clock_ms();
    check->probe = probe_start(&(struct probe_order){
        .base = group->checker->base,
        .tls = group->checker->tls,
        .settings = &group->settings,
        .target = {check->backend.addr, port},
        .origin = paths ? paths_origin(paths, &check->backend.addr) : (struct probe_origin){0},
        .client_address = is_served_on(check, port) ? group->client_address : CLIENT_ADDRESS_NONE,
        .done = on_result,
        .context = check,
    });
}

static void on_start_timer(evutil_socket_t unused, short what, void *argument)
{
    struct checker *checker = argument;

    (void)unused, (void)what;
    for (unsigned started = 0; started < STARTS_IN_A_TURN && !TAILQ_EMPTY(&checker->queue) &&
                               checker->in_flight < checker->in_flight_max;
         started++)
        start_check(TAILQ_FIRST(&checker->queue));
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
    check->queued = true;
    TAILQ_INSERT_TAIL(&check->group->checker->queue, check, queue);
    start_soon(check->group->checker);
}

static void check_stop(struct backend_check *check)
{
    struct checker *checker = check->group->checker;

    evtimer_del(check->timer);
    dequeue(check);
    check->result.outcome = OUTCOME_PENDING;
    if (!check->probe)
        return;
    probe_cancel(check->probe);
    check->probe = NULL;
    checker->in_flight--;
    start_soon(checker);
}

/* At once. Multiples of the golden ratio spread the later ones evenly over the interval. */
void backend_check_restart(struct backend_check *check)
{
    uint32_t phase = (check->group->checker->scheduled++ * GOLDEN_RATIO_64) >> 32;

    check_stop(check);
    check->due_ms = clock_ms() - hash_scale(phase, check->group->settings.interval_ms);
    on_due(-1, EV_TIMEOUT, check);
}

struct backend_check *backend_check_create(struct check_group *group,
                                           const struct endpoint *backend,
                                           struct health_verdict verdict)
{
    struct backend_check *check = xcalloc(1, sizeof(*check));

    check->backend = *backend;
    check->group = group;
    check->timer = evtimer_new(group->checker->base, on_due, check);
    check->status = verdict_resume(verdict);
    backend_check_restart(check);
    return check;
}

void backend_check_free(struct backend_check *check)
{
    check_stop(check);
    event_free(check->timer);
    free(check);
}

/* Neither a failed backend's flows nor a backend that can be reached again wait for a check. */
void backend_check_review_path(struct backend_check *check)
{
    enum path_state state = paths_to(check->group->checker->paths, &check->backend.addr);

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
    checker->tls = probe_tls_create();
    checker->start_timer = evtimer_new(checker->base, on_start_timer, checker);
    checker->in_flight_max = claim_descriptors();
    TAILQ_INIT(&checker->queue);
}

void checker_stop(struct checker *checker)
{
    event_free(checker->start_timer);
    SSL_CTX_free(checker->tls);
}
