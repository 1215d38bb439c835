/* Which names are followed, when each is looked up, and what counts as a good answer. */
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"

#include "dns_private.h"

/* Consul's TTL is zero by default. After failures the pause grows by a second each time. */
enum { TTL_MIN_S = 1, TTL_MAX_S = 300, RETRY_MAX_S = 5 };

static void look_up_in(struct watch *watch, unsigned seconds)
{
    lookup_cancel(watch->lookup);
    watch->lookup = NULL;
    evtimer_add(watch->timer, &(struct timeval){.tv_sec = seconds});
}

static void note_failure(struct watch *watch, const char *cause)
{
    if (strcmp(watch->status.cause.text, cause) != 0)
        log_warning("service %s: cannot resolve %s, whose backends stay as they are: %s",
                    watch->service, watch->text, cause);
    fail(&watch->status.cause, "%s", cause);
    watch->status.failures++;
    watch->failures_in_a_row += watch->failures_in_a_row < RETRY_MAX_S;
    look_up_in(watch, watch->failures_in_a_row);
}

static void note_success(struct watch *watch, uint32_t ttl)
{
    if (watch->failures_in_a_row)
        log_info("service %s: %s resolves again", watch->service, watch->text);
    watch->status.cause.text[0] = '\0';
    watch->failures_in_a_row = 0;
    look_up_in(watch, CLAMP(ttl, TTL_MIN_S, TTL_MAX_S));
}

static bool check_usable(const struct watch *watch, const struct dns_records *records,
                         struct error *error)
{
    const struct running *running = watch->dns->running;
    const struct service *named = snapshot_service_named(running->snapshot, watch->service);
    const struct config_service *service =
        &running->config->services.items[named - running->snapshot->services];

    if (records->count > DNS_RECORDS_MAX)
        return fail(error, "it has more than the limit of %d addresses", DNS_RECORDS_MAX);
    for (size_t i = 0; i < records->count; i++)
        if (config_takes_backend(running->config, service, &records->items[i].endpoint))
            return true;
    return fail(error, "the service can use none of its addresses, such as %s",
                backend_text(&records->items[0].endpoint).text);
}

static void take_answer(struct watch *watch, const struct lookup_result *result)
{
    if (!watch->status.answered_ms || !dns_records_equal(&watch->order.last, &result->records))
        dns_publish_soon(watch->dns);
    free(watch->order.last.items);
    watch->order.last = dns_records_copy(&result->records);
    watch->order.depth = result->depth;
    watch->status.answered_ms = clock_ms();
}

static void on_result(void *context, struct lookup_result *result)
{
    struct watch *watch = context;
    const char *failure = result->failure;
    struct error error;

    watch->lookup = NULL;
    watch->status.lookups++;
    if (result->records.count && check_usable(watch, &result->records, &error))
        take_answer(watch, result);
    else if (result->records.count)
        failure = error.text;
    if (failure)
        note_failure(watch, failure);
    else
        note_success(watch, result->ttl);
    free(result->records.items);
}

static void start_over(gpointer key, gpointer value, gpointer unused)
{
    struct watch *watch = value;

    (void)key, (void)unused;
    look_up_in(watch, 0);
    watch->order.depth = 0;
}

static void drop_resolver(struct dns *dns)
{
    g_hash_table_foreach(dns->watches, start_over, NULL);
    resolver_free(dns->resolver);
    dns->resolver = NULL;
}

static void follow_resolv_conf(struct dns *dns)
{
    const struct stat *before = &dns->resolv_conf;
    struct stat now = {0};

    stat("/etc/resolv.conf", &now);
    if (dns->resolver && (now.st_ino != before->st_ino || now.st_size != before->st_size ||
                          memcmp(&now.st_mtim, &before->st_mtim, sizeof(now.st_mtim)) != 0))
        drop_resolver(dns);
    dns->resolv_conf = now;
}

static void on_timer(evutil_socket_t unused, short what, void *argument)
{
    struct watch *watch = argument;
    struct dns *dns = watch->dns;
    struct error error;

    (void)unused, (void)what;
    follow_resolv_conf(dns);
    evtimer_del(watch->timer);
    if (!dns->resolver)
        dns->resolver =
            resolver_create(dns->events, dns->servers.items, dns->servers.count, &error);
    if (dns->resolver)
        watch->lookup = lookup_start(dns->resolver, &watch->order, on_result, watch);
    else
        on_result(watch, &(struct lookup_result){.failure = error.text});
}

/* Its last answer is what the state file has kept, or another service had. */
static struct watch *add_watch(struct dns *dns, const char *service,
                               const struct config_dns_backend *name)
{
    struct watch *watch = xcalloc(1, sizeof(*watch));

    *watch = (struct watch){dns, xstrdup(service), xstrdup(name->dns),
                            .timer = evtimer_new(dns->events, on_timer, watch)};
    dns_name_parse(name->dns, &watch->order.name);
    for (size_t i = 0; i < name->records.count; i++)
        if (name->records.items[i].host != HOST_INHERITED && !name->records.items[i].left_ms)
            *APPEND(watch->order.last) = name->records.items[i];
    SORT(watch->order.last, compare_dns_records);
    g_hash_table_insert(dns->watches, dns_watch_key(service, name->dns), watch);
    return watch;
}

static void free_watch(gpointer value)
{
    struct watch *watch = value;

    lookup_cancel(watch->lookup);
    event_free(watch->timer);
    free(watch->order.last.items);
    free(watch->service);
    free(watch->text);
    free(watch);
}

/* Every service takes some family, so a new watch has its first lookup from here too. */
static void follow_name(struct dns *dns, const struct config_service *service,
                        const struct config_dns_backend *name)
{
    struct watch *watch = dns_watch(dns, service->name, name->dns);

    watch = watch ? watch : add_watch(dns, service->name, name);
    watch->config_serial = dns->running->snapshot->config_serial;
    for (enum family family = IPV4; family < FAMILIES; family++) {
        bool takes = config_takes_family(dns->running->config, service, family);

        if (takes != watch->order.families[family])
            look_up_in(watch, 0);
        watch->order.families[family] = takes;
    }
}

static gboolean has_gone(gpointer key, gpointer value, gpointer unused)
{
    const struct watch *watch = value;

    (void)key, (void)unused;
    return watch->config_serial != watch->dns->running->snapshot->config_serial;
}

static void follow_servers(struct dns *dns, const struct config *config)
{
    bool same = dns->servers.count == config->resolvers.count;

    for (size_t i = 0; same && i < dns->servers.count; i++)
        same = addr_equal(&dns->servers.items[i].addr, &config->resolvers.items[i].addr) &&
               dns->servers.items[i].port == config->resolvers.items[i].port;
    if (same)
        return;
    drop_resolver(dns);
    dns->servers.count = 0;
    for (size_t i = 0; i < config->resolvers.count; i++)
        *APPEND(dns->servers) = config->resolvers.items[i];
}

static void on_commit(void *context, const struct service_ids *updated)
{
    const struct running *running = context;
    const struct config *config = running->config;

    if (!running->dns)
        return;
    if (!updated || running->dns->awaits_verdicts)
        dns_publish_soon(running->dns);
    if (updated)
        return;
    for (size_t i = 0; i < config->services.count; i++)
        for (size_t j = 0; j < config->services.items[i].dns_backends.count; j++)
            follow_name(running->dns, &config->services.items[i],
                        &config->services.items[i].dns_backends.items[j]);
    g_hash_table_foreach_remove(running->dns->watches, has_gone, NULL);
    follow_servers(running->dns, config);
}

void dns_start(struct running *running, struct event_base *events)
{
    struct dns *dns = running->dns = xcalloc(1, sizeof(*dns));

    *dns = (struct dns){running, events,
                        g_hash_table_new_full(g_str_hash, g_str_equal, free, free_watch),
                        .publish_timer = evtimer_new(events, dns_on_publish_timer, dns)};
    running_subscribe(running, on_commit, running);
    on_commit(running, NULL);
}

void dns_stop(struct running *running)
{
    struct dns *dns = running->dns;

    g_hash_table_destroy(dns->watches);
    resolver_free(dns->resolver);
    event_free(dns->publish_timer);
    free(dns->servers.items);
    free(dns);
    running->dns = NULL;
}

const struct dns_status *dns_status(const struct running *running, const char *service,
                                    const char *dns)
{
    static const struct dns_status none;
    const struct watch *watch = running->dns ? dns_watch(running->dns, service, dns) : NULL;

    return watch ? &watch->status : &none;
}
