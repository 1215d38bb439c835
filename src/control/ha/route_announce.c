/* Exports the planned routes, or withdraws them all while there is a hold. */
#include "route_announce.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/cluster/cluster.h"

#include "announce_plan.h"
#include "forwarding.h"
#include "watchdog.h"

enum { LOOK_MS = 100, LOOKS_A_MENDING = 10 };
/* Time for the backup to report a fault that it shares. */
enum { LOOKS_BEFORE_YIELDING = 4 };

struct announcer {
    const struct running *running;
    struct watchdog *watchdog;
    struct announce_plan plan;
    struct forwarding forwarding;
    unsigned looks_outdone; /* in a row, at which the backup had fewer faults */
    bool stall_untold; /* one has begun or ended, and only the control core may tell the peers */
    struct event *timer;
    unsigned looks;

    pthread_mutex_t lock; /* over the rest, which the watchdog's thread uses too */
    struct route_export *route_export;
    struct announcements planned;
    unsigned holds;
};

static const char *state_of(unsigned holds)
{
    static const char *const names[] = {
        [HOLD_STOPPING] = "stopping", [HOLD_STALLED] = "stalled",     [HOLD_DRAINED] = "drained",
        [HOLD_SYNCING] = "syncing",   [HOLD_LINK_DOWN] = "link-down", [HOLD_BACKUP] = "backup"};

    return holds ? names[__builtin_ctz(holds)] : "announcing";
}

static struct announcements wanted(const struct announcer *announcer)
{
    return announcer->holds ? (struct announcements){0} : announcer->planned;
}

/* For either thread. */
static bool set_hold(struct announcer *announcer, enum hold hold, bool held)
{
    pthread_mutex_lock(&announcer->lock);

    unsigned before = announcer->holds, now = held ? before | 1u << hold : before & ~(1u << hold);

    announcer->holds = now;
    if (!before != !now) {
        route_export_show(announcer->route_export, wanted(announcer));
        log_info("routes %s%s", now ? "withdrawn: " : "announced", now ? state_of(now) : "");
    }
    pthread_mutex_unlock(&announcer->lock);
    return now != before;
}

static void tell_peers(const struct announcer *announcer)
{
    if (announcer->running->cluster)
        cluster_note_move(announcer->running->cluster);
}

bool announcer_hold(struct announcer *announcer, enum hold hold, bool held)
{
    bool changed = set_hold(announcer, hold, held);

    if (changed)
        tell_peers(announcer);
    return changed;
}

static bool are_same(const struct announcements *a, const struct announcements *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (!addr_equal(&a->items[i].prefix.addr, &b->items[i].prefix.addr) ||
            a->items[i].prefix.length != b->items[i].prefix.length ||
            a->items[i].metric != b->items[i].metric)
            return false;
    return a->count == b->count;
}

/*
 * With a fault, a node leaves all traffic to a backup that is better off. If the backup is not, it
 * keeps what still works.
 */
static void weigh_faults(struct announcer *announcer, bool is_look)
{
    struct cluster *cluster = announcer->running->cluster;
    const struct forwarding *forwarding = &announcer->forwarding;
    unsigned faults = MIN(forwarding->faults, FAULTS_MAX - 1u);

    pthread_mutex_lock(&announcer->lock);

    bool is_out = announcer->holds & ~(1u << HOLD_LINK_DOWN) || forwarding->impossible;

    pthread_mutex_unlock(&announcer->lock);
    if (!cluster || cluster_backup_faults(cluster) >= faults)
        announcer->looks_outdone = 0;
    else if (is_out)
        announcer->looks_outdone = LOOKS_BEFORE_YIELDING;
    else if (is_look && announcer->looks_outdone < LOOKS_BEFORE_YIELDING)
        announcer->looks_outdone++;

    bool yields = announcer->looks_outdone == LOOKS_BEFORE_YIELDING;

    if (cluster)
        cluster_set_faults(cluster, is_out || yields ? FAULTS_MAX : faults);
    announcer_hold(announcer, HOLD_LINK_DOWN, forwarding->impossible || yields);
}

static void replan(struct announcer *announcer)
{
    struct announcements planned = plan_announcements(&announcer->plan, announcer->running);

    if (!are_same(&planned, &announcer->planned))
        tell_peers(announcer);
    pthread_mutex_lock(&announcer->lock);
    free(announcer->planned.items);
    announcer->planned = planned;
    route_export_show(announcer->route_export, wanted(announcer));
    pthread_mutex_unlock(&announcer->lock);
}

void announcer_follow(struct announcer *announcer)
{
    if (!announcer)
        return;

    const struct running *running = announcer->running;

    for (uint32_t i = 0; i < running->snapshot->service_count; i++)
        plan_assess(&announcer->plan, running, running->snapshot->services[i].id);
    replan(announcer);
    announcer->forwarding = forwarding_assess(running->config, running->snapshot, running->paths);
    weigh_faults(announcer, false);
}

static void on_commit(void *context, const struct service_ids *updated)
{
    struct announcer *announcer = context;
    bool changed = false;

    if (!updated)
        announcer_follow(announcer);
    for (size_t i = 0; updated && i < updated->count; i++)
        changed |= plan_assess(&announcer->plan, announcer->running, updated->items[i]);
    if (changed)
        replan(announcer);
}

const char *announcer_state(struct announcer *announcer)
{
    pthread_mutex_lock(&announcer->lock);

    const char *state = state_of(announcer->holds);

    pthread_mutex_unlock(&announcer->lock);
    return state;
}

size_t announcer_list(struct announcer *announcer, size_t first, struct announcement *page,
                      size_t room)
{
    pthread_mutex_lock(&announcer->lock);

    struct announcements shown = route_export_shown(announcer->route_export);

    for (size_t i = 0; i < room && first + i < shown.count; i++)
        page[i] = shown.items[first + i];
    pthread_mutex_unlock(&announcer->lock);
    return shown.count;
}

static void on_timer(evutil_socket_t unused, short what, void *argument)
{
    struct announcer *announcer = argument;

    (void)unused, (void)what;
    if (announcer->plan.awaits_checks ||
        (announcer->plan.depends_on_flows && announcer->looks % LOOKS_A_MENDING == 0))
        announcer_follow(announcer);
    weigh_faults(announcer, true);
    if (__atomic_exchange_n(&announcer->stall_untold, false, __ATOMIC_RELAXED))
        tell_peers(announcer);
    if (++announcer->looks % LOOKS_A_MENDING == 0) {
        pthread_mutex_lock(&announcer->lock);
        route_export_repair(announcer->route_export, wanted(announcer));
        pthread_mutex_unlock(&announcer->lock);
    }
}

static void on_stall(void *argument, bool stalled)
{
    struct announcer *announcer = argument;

    set_hold(announcer, HOLD_STALLED, stalled);
    __atomic_store_n(&announcer->stall_untold, true, __ATOMIC_RELAXED);
}

static void on_cluster(void *argument)
{
    struct announcer *announcer = argument;

    replan(announcer);
    weigh_faults(announcer, false);
    set_hold(announcer, HOLD_SYNCING, !cluster_is_in_sync(announcer->running->cluster));
}

struct announcer *announcer_create(struct event_base *events, struct running *running,
                                   struct error *error)
{
    struct route_export *route_export = route_export_open(running->config->announce.table, error);

    if (!route_export)
        return NULL;

    struct announcer *announcer = xcalloc(1, sizeof(*announcer));
    struct timeval period = timeval_of_ms(LOOK_MS);

    *announcer = (struct announcer){
        .running = running,
        .plan.awaits_checks = true,
        .timer = event_new(events, -1, EV_PERSIST, on_timer, announcer),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .route_export = route_export,
        .holds = 1u << HOLD_SYNCING | (unsigned)running->runtime->node_drained << HOLD_DRAINED |
                 (unsigned)config_has_vrrp(running->config) << HOLD_BACKUP,
    };
    event_add(announcer->timer, &period);
    announcer_follow(announcer);
    on_cluster(announcer);
    if (running->cluster)
        cluster_listen(running->cluster, on_cluster, announcer);
    announcer->watchdog = watchdog_start(running->dataplane, running->config->announce.stall_ms,
                                         on_stall, announcer, error);
    if (!announcer->watchdog) {
        announcer_free(announcer);
        return NULL;
    }
    running_subscribe(running, on_commit, announcer);
    return announcer;
}

void announcer_free(struct announcer *announcer)
{
    if (!announcer)
        return;
    if (announcer->running->cluster)
        cluster_listen(announcer->running->cluster, NULL, NULL);
    watchdog_stop(announcer->watchdog);
    route_export_close(announcer->route_export);
    event_free(announcer->timer);
    free(announcer->planned.items);
    free(announcer);
}
