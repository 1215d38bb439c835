/* From the names' answers to a commit, in which what has left is drained and later forgotten. */
#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"

#include "control/state/leavers.h"
#include "dns_private.h"

enum {
    BATCH_MS = 20,
    REVIEW_MS = 1000,
    SHARE = 10, /* commits get one part in so many of the time */
    LOGGED_MAX = 20,
};

struct publication {
    struct dns *dns;
    uint64_t now_ms;
    struct config *draft; /* NULL while nothing has changed */
    struct lines news;
    bool has_leavers, has_stand_ins;
};

char *dns_watch_key(const char *service, const char *text)
{
    return xasprintf("%s %s", text, service);
}

struct watch *dns_watch(const struct dns *dns, const char *service, const char *text)
{
    char *key = dns_watch_key(service, text);
    struct watch *watch = g_hash_table_lookup(dns->watches, key);

    free(key);
    return watch;
}

bool dns_records_equal(const struct dns_records *a, const struct dns_records *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++) {
        const struct dns_record *x = &a->items[i], *y = &b->items[i];

        if (compare_dns_records(x, y) != 0 || x->priority != y->priority ||
            x->weight != y->weight || x->host != y->host || x->left_ms != y->left_ms)
            return false;
    }
    return a->count == b->count;
}

static const struct dns_record *find(const struct dns_records *sorted,
                                     const struct dns_record *record)
{
    return sorted->count
               ? bsearch(record, sorted->items, sorted->count, sizeof(*record), compare_dns_records)
               : NULL;
}

static bool has_drained(const struct publication *publication, const struct config_service *service,
                        const struct dns_record *record)
{
    const struct running *running = publication->dns->running;
    uint32_t id = snapshot_backend_id(running->snapshot, service->name, &record->endpoint);

    return id == ID_NONE || !running_backend(running, id)->left_ms ||
           !registry_account(running->registry, running->engines, id).open ||
           (service->options.protocols & SERVES_UDP &&
            publication->now_ms >= record->left_ms + UDP_DRAIN_MS);
}

static void note(struct publication *publication, const struct config_service *service,
                 const struct dns_record *record, const char *verb, const char *dns)
{
    if (config_takes_backend(publication->dns->running->config, service, &record->endpoint))
        *APPEND(publication->news) = xasprintf("service %s: backend %s %s %s", service->name,
                                               backend_text(&record->endpoint).text, verb, dns);
}

/* Whether it has passed its check and does so still, or has none. */
static bool passes(const struct running *running, const struct config_service *service,
                   const struct dns_record *record)
{
    uint32_t id = snapshot_backend_id(running->snapshot, service->name, &record->endpoint);

    if (id == ID_NONE)
        return false;

    struct health_verdict verdict = running->runtime->backends[id].verdict;

    return config_check_of(service, running_backend(running, id))->type == HEALTH_NONE ||
           (verdict.passed && !verdict.failed);
}

/* The answer can take the place of addresses from this priority on. Above all if of none. */
static uint32_t replaces_from(const struct running *running, const struct config_service *service,
                              const struct config_dns_backend *name,
                              const struct dns_records *answer)
{
    uint32_t lowest = UINT32_MAX, passing = UINT32_MAX;

    if (config_check_of(service, &name->settings)->type == HEALTH_NONE)
        return 0;
    for (size_t i = 0; i < answer->count; i++) {
        lowest = MIN(lowest, answer->items[i].priority);
        if (answer->items[i].priority < passing && passes(running, service, &answer->items[i]))
            passing = answer->items[i].priority;
    }
    return answer->count && passing == lowest ? 0 : passing;
}

/* For a record that serves, but is not in the answer. */
static void see_off(struct publication *publication, const struct config_service *service,
                    struct dns_record *record, const char *dns, bool is_replaced)
{
    if (is_replaced || !passes(publication->dns->running, service, record)) {
        record->left_ms = publication->now_ms;
        note(publication, service, record, "has left", dns);
        return;
    }
    if (record->host != HOST_INHERITED)
        note(publication, service, record, "serves on until a check passes on an address of", dns);
    record->host = HOST_INHERITED;
    publication->has_stand_ins = true;
}

static struct dns_records merge(struct publication *publication,
                                const struct config_service *service,
                                const struct config_dns_backend *name,
                                const struct dns_records *answer)
{
    struct dns_records next = dns_records_copy(answer), before = dns_records_copy(&name->records);
    uint32_t replaced = replaces_from(publication->dns->running, service, name, answer);

    SORT(before, compare_dns_records);
    for (size_t i = 0; i < answer->count; i++) {
        const struct dns_record *known = find(&before, &answer->items[i]);

        if (!known || known->left_ms)
            note(publication, service, &answer->items[i], "has joined from", name->dns);
    }
    for (size_t i = 0; i < before.count; i++) {
        struct dns_record record = before.items[i];

        if (find(answer, &record) || (record.left_ms && has_drained(publication, service, &record)))
            continue;
        /* Until its first answer, a name keeps what it has inherited. */
        if (!record.left_ms && answer->count)
            see_off(publication, service, &record, name->dns, record.priority >= replaced);
        *APPEND(next) = record;
        publication->has_leavers |= record.left_ms != 0;
    }
    free(before.items);
    return next;
}

static void review_service(struct publication *publication, size_t index)
{
    const struct running *running = publication->dns->running;
    const struct config_service *service = &running->config->services.items[index];

    for (size_t i = 0; i < service->dns_backends.count; i++) {
        const struct config_dns_backend *name = &service->dns_backends.items[i];
        const struct watch *watch = dns_watch(publication->dns, service->name, name->dns);
        struct dns_records next = merge(publication, service, name, &watch->order.last);

        if (dns_records_equal(&next, &name->records)) {
            free(next.items);
            continue;
        }
        publication->draft = publication->draft ? publication->draft : running_draft(running);

        struct dns_records *records =
            &publication->draft->services.items[index].dns_backends.items[i].records;

        free(records->items);
        /* Never without an array, which would stand for a name whose records are to be carried. */
        *records = next.items ? next : (struct dns_records){xcalloc(1, sizeof(*next.items)), 0};
    }
}

static void publish_in(struct dns *dns, uint64_t ms)
{
    uint64_t now_ms = clock_ms();

    ms = MAX(now_ms + ms, dns->rest_until_ms) - now_ms;
    evtimer_add(dns->publish_timer, (struct timeval[]){timeval_of_ms(ms)});
}

void dns_publish_soon(struct dns *dns)
{
    if (!dns->is_batching)
        publish_in(dns, BATCH_MS);
    dns->is_batching = true;
}

static void log_news(const struct lines *news)
{
    for (size_t i = 0; i < news->count && i < LOGGED_MAX; i++)
        log_info("%s", news->items[i]);
    if (news->count > LOGGED_MAX)
        log_info("and %zu more", news->count - LOGGED_MAX);
}

void dns_on_publish_timer(evutil_socket_t unused, short what, void *argument)
{
    struct dns *dns = argument;
    struct publication publication = {dns, .now_ms = clock_ms()};
    struct error error;

    (void)unused, (void)what;
    for (size_t i = 0; i < dns->running->config->services.count; i++)
        review_service(&publication, i);

    bool done = !publication.draft ||
                running_commit(dns->running, publication.draft, TEARDOWN_GRACEFUL, &error);

    if (done)
        log_news(&publication.news);
    else if (!dns->is_stuck)
        log_error("cannot take the backends from DNS for now: %s", error.text);
    lines_free(&publication.news);
    dns->is_stuck = !done;
    dns->awaits_verdicts = publication.has_stand_ins;
    dns->is_batching = false;
    dns->rest_until_ms = publication.now_ms + SHARE * (clock_ms() - publication.now_ms);
    if (publication.has_leavers || !done)
        publish_in(dns, REVIEW_MS);
}
