/* Which backends are checked, and when. */
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"
#include "weir/net/keyed_hash.h"

#include "result.h"

enum {
    IN_FLIGHT_MAX = 8192,
    STARTS_IN_A_TURN = 32, /* of the event loop, so that commands are answered in between */
    BATCH_MS = 50,
    WARNING_GAP_MS = 60000,
    /* After silence, neighbors have time to answer a question and its first repeat. */
    PEER_LOOKUP_MS = 600,
    PEER_LOOKUP_STEP_MS = 25,
};

/* A check waits for its timer, in the queue, for its probe, and after silence for its path. */
struct check {
    struct endpoint backend;
    struct watch *watch;
    struct health_status status;
    uint64_t due_ms, started_ms;
    struct result result; /* pending, unless it waits for the path */
    uint64_t ended_ms;
    enum path_state path; /* at the last review */
    struct event *timer;
    bool queued;
    TAILQ_ENTRY(check) queue;
    struct probe *probe;
    bool kept; /* by the configuration that is being followed */
};

/* The checks of one service. */
struct watch {
    char *service;
    struct health *health;
    struct config_health settings;
    struct port_range service_ports;
    enum client_address client_address;
    LIST(void *) checks; /* sorted by backend */
    bool kept;
};

struct health {
    struct event_base *base;
    SSL_CTX *tls;
    struct paths *paths; /* or NULL */
    bool has_followed;
    void (*changed)(void *context);
    void *context;
    struct event *batch_timer, *start_timer;
    LIST(void *) watches; /* sorted by service */
    TAILQ_HEAD(, check) queue;
    unsigned in_flight, in_flight_max;
    uint64_t scheduled; /* first checks so far */
    uint64_t next_warning_ms;
};

static void arm(struct event *timer, uint64_t ms)
{
    struct timeval delay = timeval_of_ms(ms);

    if (!evtimer_pending(timer, NULL))
        evtimer_add(timer, &delay);
}

static void start_soon(struct health *health)
{
    if (!TAILQ_EMPTY(&health->queue) && health->in_flight < health->in_flight_max)
        arm(health->start_timer, 0);
}

static void warn_untried(const struct check *check)
{
    struct health *health = check->watch->health;
    uint64_t now = clock_ms();

    if (now < health->next_warning_ms)
        return;
    health->next_warning_ms = now + WARNING_GAP_MS;
    log_warning("service %s: backend %s is not being checked: %s", check->watch->service,
                backend_text(&check->backend).text, check->status.cause);
}

static void weigh(struct check *check, enum evidence evidence)
{
    const struct health_status *status = &check->status, before = *status;
    const char *service = check->watch->service;

    verdict_weigh(&check->status, &check->watch->settings, evidence);
    if (status->failed && !before.failed)
        log_warning("service %s: backend %s is down: %s", service,
                    backend_text(&check->backend).text, status->cause);
    else if (before.failed && !status->failed)
        log_info("service %s: backend %s is up", service, backend_text(&check->backend).text);
    if (status->failed != before.failed || status->passed != before.passed ||
        status->unreachable != before.unreachable)
        arm(check->watch->health->batch_timer, BATCH_MS);
}

static void schedule_next(struct check *check, uint64_t now)
{
    const struct config_health *settings = &check->watch->settings;
    uint64_t next = check->due_ms + settings->interval_ms;

    /* Checks that were missed are skipped whole, so that each keeps its place in the interval. */
    if (next + settings->timeout_ms < now)
        next = now + settings->interval_ms - (now - next) % settings->interval_ms;
    check->due_ms = next;
    arm(check->timer, next > now ? next - now : 0);
}

static void finish_check(struct check *check)
{
    struct result *result = &check->result;
    uint64_t now = clock_ms();
    enum evidence evidence =
        result_evidence(result, check->watch->health->paths,
                        &(struct attempt){.backend = &check->backend.addr,
                                          .started_ms = check->started_ms,
                                          .has_passed = check->status.passed,
                                          .last = now >= check->ended_ms + PEER_LOOKUP_MS});

    if (evidence == EVIDENCE_UNDECIDED) {
        arm(check->timer, PEER_LOOKUP_STEP_MS);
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

static void on_result(void *context, const struct result *result)
{
    struct check *check = context;

    check->probe = NULL;
    check->watch->health->in_flight--;
    check->result = *result;
    check->ended_ms = clock_ms();
    finish_check(check);
    start_soon(check->watch->health);
}

static void dequeue(struct check *check)
{
    if (check->queued)
        TAILQ_REMOVE(&check->watch->health->queue, check, queue);
    check->queued = false;
}

/* Whether the service's own connections go to that port of the backend. */
static bool is_served_on(const struct check *check, uint16_t port)
{
    const struct port_range *ports = &check->watch->service_ports;

    return check->backend.port ? port == check->backend.port
                               : port >= ports->first && port <= ports->last;
}

static void start_check(struct check *check)
{
    const struct watch *watch = check->watch;
    const struct paths *paths = watch->health->paths;
    uint16_t usual_port = check->backend.port ? check->backend.port : watch->service_ports.first;
    uint16_t port = watch->settings.port ? watch->settings.port : usual_port;

    dequeue(check);
    watch->health->in_flight++;
    check->started_ms = clock_ms();
    check->probe = probe_start(&(struct probe_order){
        .base = watch->health->base,
        .tls = watch->health->tls,
        .settings = &watch->settings,
        .target = {check->backend.addr, port},
        .origin = paths ? paths_origin(paths, &check->backend.addr) : (struct origin){0},
        .client_address = is_served_on(check, port) ? watch->client_address : CLIENT_ADDRESS_NONE,
        .done = on_result,
        .context = check,
    });
}

static void on_start_timer(evutil_socket_t unused, short what, void *argument)
{
    struct health *health = argument;

    (void)unused, (void)what;
    for (unsigned started = 0; started < STARTS_IN_A_TURN && !TAILQ_EMPTY(&health->queue) &&
                               health->in_flight < health->in_flight_max;
         started++)
        start_check(TAILQ_FIRST(&health->queue));
    start_soon(health);
}

static void on_due(evutil_socket_t unused, short what, void *argument)
{
    struct check *check = argument;

    (void)unused, (void)what;
    if (check->result.outcome != OUTCOME_PENDING) {
        finish_check(check);
        return;
    }
    check->queued = true;
    TAILQ_INSERT_TAIL(&check->watch->health->queue, check, queue);
    start_soon(check->watch->health);
}

static void on_batch_timer(evutil_socket_t unused, short what, void *argument)
{
    struct health *health = argument;

    (void)unused, (void)what;
    health->changed(health->context);
}

static void check_stop(struct check *check)
{
    struct health *health = check->watch->health;

    evtimer_del(check->timer);
    dequeue(check);
    check->result.outcome = OUTCOME_PENDING;
    if (!check->probe)
        return;
    probe_cancel(check->probe);
    check->probe = NULL;
    health->in_flight--;
    start_soon(health);
}

/* At once. Multiples of the golden ratio spread the later ones evenly over the interval. */
static void check_restart(struct check *check)
{
    uint32_t phase = (check->watch->health->scheduled++ * GOLDEN_RATIO_64) >> 32;

    check_stop(check);
    check->due_ms = clock_ms() - hash_scale(phase, check->watch->settings.interval_ms);
    on_due(-1, EV_TIMEOUT, check);
}

static struct check *check_create(struct watch *watch, const struct config_backend *backend)
{
    struct check *check = xcalloc(1, sizeof(*check));

    check->backend = backend->options.endpoint;
    check->watch = watch;
    check->timer = evtimer_new(watch->health->base, on_due, check);
    if (!watch->health->has_followed)
        check->status = verdict_resume(backend);
    check_restart(check);
    return check;
}

static void check_free(struct check *check)
{
    check_stop(check);
    event_free(check->timer);
    free(check);
}

/* These two compare pointers to what checks and watches have as their first member. */
static int compare_backends(const void *left, const void *right)
{
    const struct endpoint *a = *(void *const *)left, *b = *(void *const *)right;
    int order = addr_compare(&a->addr, &b->addr);

    return order ? order : a->port - b->port;
}

static int compare_services(const void *left, const void *right)
{
    const char *const *a = *(void *const *)left, *const *b = *(void *const *)right;

    return strcmp(*a, *b);
}

static void *find(void *const *items, size_t count, const void *key, comparison_fn_t compare)
{
    void *const *found = count ? bsearch(&key, items, count, sizeof(*items), compare) : NULL;

    return found ? *found : NULL;
}

static struct watch *find_watch(const struct health *health, const char *service)
{
    return find(health->watches.items, health->watches.count, &service, compare_services);
}

static struct check *find_check(const struct watch *watch, const struct endpoint *backend)
{
    return watch ? find(watch->checks.items, watch->checks.count, backend, compare_backends) : NULL;
}

static void adopt_settings(struct watch *watch, const struct config_health *settings)
{
    config_health_free(&watch->settings);
    watch->settings = config_health_copy(settings);
    for (size_t i = 0; i < watch->checks.count; i++)
        check_restart(watch->checks.items[i]);
}

/* Frees the checks that were not kept, and the list. */
static void sweep_checks(struct watch *watch)
{
    for (size_t i = 0; i < watch->checks.count; i++) {
        struct check *check = watch->checks.items[i];

        if (check->kept)
            check->kept = false;
        else
            check_free(check);
    }
    free(watch->checks.items);
}

static void follow_service(struct watch *watch, const struct config_service *service)
{
    void **checks = xcalloc(service->backends.count, sizeof(*checks));

    watch->service_ports = service->options.listen.ports;
    watch->client_address = service->options.client_address;
    if (!config_health_equal(&watch->settings, &service->health))
        adopt_settings(watch, &service->health);
    for (size_t i = 0; i < service->backends.count; i++) {
        const struct config_backend *backend = &service->backends.items[i];
        struct check *check = find_check(watch, &backend->options.endpoint);

        if (check)
            check->kept = true;
        checks[i] = check ? check : check_create(watch, backend);
    }
    sweep_checks(watch);
    qsort(checks, service->backends.count, sizeof(*checks), compare_backends);
    watch->checks.items = checks;
    watch->checks.count = service->backends.count;
}

static struct watch *keep_or_create_watch(struct health *health, const char *service)
{
    struct watch *watch = find_watch(health, service);

    if (!watch)
        return xmemdup(&(struct watch){.service = xstrdup(service), .health = health}, 1,
                       sizeof(*watch));
    watch->kept = true;
    return watch;
}

static void sweep_watches(struct health *health)
{
    for (size_t i = 0; i < health->watches.count; i++) {
        struct watch *watch = health->watches.items[i];

        if (watch->kept) {
            watch->kept = false;
            continue;
        }
        sweep_checks(watch);
        config_health_free(&watch->settings);
        free(watch->service);
        free(watch);
    }
    free(health->watches.items);
}

void health_follow(struct health *health, const struct config *config)
{
    void **watches = xcalloc(config->services.count, sizeof(*watches));
    size_t count = 0;

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        if (service->health.type == HEALTH_NONE)
            continue;
        watches[count] = keep_or_create_watch(health, service->name);
        follow_service(watches[count++], service);
    }
    sweep_watches(health);
    qsort(watches, count, sizeof(*watches), compare_services);
    health->watches.items = watches;
    health->watches.count = count;
    health->has_followed = true;
}

void health_use_paths(struct health *health, struct paths *paths)
{
    health->paths = paths;
}

/* Neither a failed backend's flows nor a backend that can be reached again wait for a check. */
static void review_path(struct check *check)
{
    enum path_state state = paths_to(check->watch->health->paths, &check->backend.addr);

    if (state != PATH_UP && check->status.failed && !check->status.unreachable)
        weigh(check, EVIDENCE_NO_PATH);
    else if (state != PATH_DOWN && check->status.in_doubt && check->path > state)
        check_restart(check);
    check->path = state;
}

void health_review_paths(struct health *health)
{
    for (size_t i = 0; i < health->watches.count; i++) {
        const struct watch *watch = health->watches.items[i];

        for (size_t j = 0; j < watch->checks.count; j++)
            review_path(watch->checks.items[j]);
    }
}

void health_flush(struct health *health)
{
    if (!evtimer_pending(health->batch_timer, NULL))
        return;
    evtimer_del(health->batch_timer);
    health->changed(health->context);
}

void health_mark(const struct health *health, struct config *config)
{
    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[i];
        const struct watch *watch =
            service->health.type == HEALTH_NONE ? NULL : find_watch(health, service->name);

        for (size_t j = 0; j < service->backends.count; j++) {
            struct config_backend *backend = &service->backends.items[j];
            const struct check *check = find_check(watch, &backend->options.endpoint);

            backend->failed = check && check->status.failed;
            backend->passed = check && check->status.passed;
            backend->unreachable = check && check->status.unreachable;
        }
    }
}

const struct health_status *health_of(const struct health *health, const char *service,
                                      const struct endpoint *backend)
{
    const struct check *check = find_check(find_watch(health, service), backend);

    return check ? &check->status : NULL;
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

struct health *health_create(struct event_base *base, void (*changed)(void *context), void *context)
{
    struct health *health = xcalloc(1, sizeof(*health));

    /* OpenSSL writes to its sockets with plain write(). */
    signal(SIGPIPE, SIG_IGN);
    *health = (struct health){
        .base = base,
        .tls = probe_tls_create(),
        .changed = changed,
        .context = context,
        .batch_timer = evtimer_new(base, on_batch_timer, health),
        .start_timer = evtimer_new(base, on_start_timer, health),
        .in_flight_max = claim_descriptors(),
    };
    TAILQ_INIT(&health->queue);
    return health;
}

void health_free(struct health *health)
{
    if (!health)
        return;
    sweep_watches(health);
    event_free(health->batch_timer);
    event_free(health->start_timer);
    SSL_CTX_free(health->tls);
    free(health);
}
