/* Starts, replaces and stops the writer as the configuration says. */
#include "nat_log.h"

#include <string.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/base/thread.h"
#include "weir/cluster/cluster.h"
#include "weir/engine/nat_log.h"
#include "weir/natlog/rule_history.h"

#include "control/ha/pair.h"

enum { PAUSE_US = 10000, ROLE_MS = 100 };

struct nat_log {
    struct running *running;
    struct event *timer;
    struct natlog_writer *writer; /* or NULL */
    struct natlog_setup setup;    /* of that, with copies of its texts */
    pthread_t thread;
    bool stops;
    bool *standby; /* for each pool, as the writer knows it */
    uint64_t looked_ms;
    json_t *rules; /* the deterministic and static ones */
    uint64_t rules_since_ms;
    struct rule_recorder *recorder;
};

/* This thread may be put to sleep between the two clocks. */
static struct natlog_time read_clock(void *dataplane)
{
    struct natlog_time time;

    do {
        time.engine_ms = dataplane_now_ms(dataplane);
        time.wall_ms = wall_clock_ms();
    } while (dataplane_now_ms(dataplane) != time.engine_ms);
    return time;
}

static void *write_log(void *argument)
{
    struct nat_log *log = argument;

    while (!__atomic_load_n(&log->stops, __ATOMIC_ACQUIRE))
        if (!natlog_writer_turn(log->writer))
            usleep(PAUSE_US);
    return NULL;
}

/* Where a standby has the traffic while the active node lives, both count as standing by. */
static bool stands_by(const struct running *running, uint32_t active)
{
    if (config_has_vrrp(running->config))
        return !running->pair || !pair_status(running->pair).master;
    if (!running->cluster)
        return false;
    if (running->runtime->node_drained || !cluster_is_in_sync(running->cluster))
        return true;
    for (size_t i = 0;
         active != running->snapshot->node && i < cluster_peer_count(running->cluster); i++)
        if (cluster_peer(running->cluster, i).state != PEER_DOWN)
            return true;
    return false;
}

static void tell_of_pools(struct nat_log *log, uint64_t since_ms, bool after_commit)
{
    const struct snapshot *snapshot = log->running->snapshot;
    bool *standby = xcalloc(snapshot->pool_count, sizeof(*standby));

    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        standby[rule->pool - snapshot->pools] = stands_by(log->running, rule->active);
    }
    if (after_commit || memcmp(standby, log->standby, snapshot->pool_count) != 0)
        natlog_writer_follow(log->writer, log->running->config, standby, since_ms);
    free(log->standby);
    log->standby = standby;
}

static void on_timer(evutil_socket_t unused, short what, void *argument)
{
    struct nat_log *log = argument;
    uint64_t before_ms = log->looked_ms;

    (void)unused, (void)what;
    log->looked_ms = dataplane_now_ms(log->running->dataplane);
    tell_of_pools(log, before_ms, false);
}

/* Two routers that do not replicate have no names, but their own addresses. */
static char *node_name(const struct config *config)
{
    if (config_has_cluster(config))
        return xstrdup(config->cluster.nodes.items[config->cluster.node].name);
    for (size_t i = 0; config_has_vrrp(config) && i < config->ports.count; i++)
        if (config->ports.items[i].addresses.count)
            return xstrdup(addr_text(&config->ports.items[i].addresses.items[0].addr).text);
    return xstrdup("");
}

static unsigned node_count(const struct config *config)
{
    return config_has_cluster(config) ? config->cluster.nodes.count
           : config_has_vrrp(config)  ? 2
                                      : 1;
}

static bool release(struct nat_log *log, bool forwarding)
{
    bool whole = natlog_writer_close(log->writer, forwarding);

    log->writer = NULL;
    free((char *)log->setup.file);
    free((char *)log->setup.node);
    log->setup = (struct natlog_setup){0};
    return whole;
}

static bool start(struct nat_log *log, bool forwarding, struct error *error)
{
    const struct running *running = log->running;
    const struct config *config = running->config;
    struct timeval period = timeval_of_ms(ROLE_MS);

    log->setup = (struct natlog_setup){
        running->engines,      config->nat_log.file ? xstrdup(config->nat_log.file) : NULL,
        config->nat_log.ipfix, node_name(config),
        node_count(config),    read_clock,
        running->dataplane};
    log->looked_ms = dataplane_now_ms(running->dataplane);
    log->writer = natlog_writer_create(&log->setup, forwarding);
    log->stops = false;
    tell_of_pools(log, log->looked_ms, true);
    if (!thread_start(&log->thread, "weir-nat-log", write_log, log, error)) {
        release(log, forwarding);
        return false;
    }
    if (log->setup.nodes > 1)
        event_add(log->timer, &period);
    return true;
}

static bool stop(struct nat_log *log, bool forwarding)
{
    if (!log->writer)
        return true;
    event_del(log->timer);
    __atomic_store_n(&log->stops, true, __ATOMIC_RELEASE);
    pthread_join(log->thread, NULL);
    return release(log, forwarding);
}

static bool same_file(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

static bool suits(const struct natlog_setup *setup, const struct config *config)
{
    const struct endpoint *ipfix = &config->nat_log.ipfix;

    return same_file(setup->file, config->nat_log.file) && setup->ipfix.port == ipfix->port &&
           addr_equal(&setup->ipfix.addr, &ipfix->addr) && setup->nodes == node_count(config);
}

/* While a commit goes round the workers, neither rules are sure. */
static void date_rules(struct nat_log *log)
{
    const struct running *running = log->running;
    json_t *rules = fixed_rules_describe(running->config);

    if (!json_equal(rules, log->rules)) {
        struct natlog_time now = read_clock(running->dataplane);

        log->rules_since_ms = now.wall_ms;
        rule_recorder_note(log->recorder, now.wall_ms - (now.engine_ms - running->committed_ms) - 1,
                           now.wall_ms, rules);
    }
    json_decref(log->rules);
    log->rules = rules;
}

uint64_t nat_log_rules_since_ms(const struct nat_log *log)
{
    return log ? log->rules_since_ms : 0;
}

static void on_commit(void *context, const struct service_ids *updated)
{
    struct nat_log *log = context;
    const struct running *running = log->running;
    struct error error;

    if (updated)
        return;
    date_rules(log);
    if (log->writer && suits(&log->setup, running->config)) {
        tell_of_pools(log, running->committed_ms, true);
        return;
    }
    stop(log, true);
    if (config_has_nat_log(running->config) && !start(log, true, &error))
        log_error("the NAT log is off until the next reload: %s", error.text);
    if (!log->writer)
        engines_restate_nat(running->engines, 0);
}

struct nat_log *nat_log_create(struct event_base *events, struct running *running,
                               struct error *error)
{
    struct nat_log *log = xcalloc(1, sizeof(*log));
    const struct config *config = running->config;

    log->running = running;
    log->recorder = rule_recorder_create(config);
    date_rules(log);
    log->timer = event_new(events, -1, EV_PERSIST, on_timer, log);
    if ((config->nat_log.file && !natlog_can_write(config->nat_log.file, error)) ||
        (config_has_nat_log(config) && !start(log, false, error))) {
        nat_log_free(log);
        return NULL;
    }
    running_subscribe(running, on_commit, log);
    return log;
}

bool nat_log_free(struct nat_log *log)
{
    if (!log)
        return true;

    bool whole = stop(log, false);

    rule_recorder_free(log->recorder);
    json_decref(log->rules);
    event_free(log->timer);
    free(log->standby);
    free(log);
    return whole;
}

bool nat_log_accepts(const struct running *running, const struct config *next, bool dry_run,
                     struct error *error)
{
    return !running->nat_log || !next->nat_log.file ||
           same_file(next->nat_log.file, running->config->nat_log.file) ||
           (dry_run ? natlog_could_write : natlog_can_write)(next->nat_log.file, error);
}

bool nat_log_status(const struct nat_log *log, struct natlog_status *status)
{
    if (log && log->writer)
        *status = natlog_writer_status(log->writer);
    return log && log->writer;
}
