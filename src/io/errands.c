/* What the control core does for the data path: it serves the host and watches the devices. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_timer.h>

#include "weir/base/log.h"

#include "dataplane_private.h"

/* Workers wake nobody, so their rings are polled: soon after traffic, and seldom without. */
enum { PAUSE_MIN_US = 50, PAUSE_MAX_US = 4000, LINK_INTERVAL_US = 100000 };
enum { ROUNDS_A_SECOND = US_PER_S / LINK_INTERVAL_US };

/* Also clears the timer's last expiry. */
static void set_timer(const struct dataplane *dataplane, uint64_t microseconds)
{
    struct itimerspec when = {.it_value.tv_nsec = (long)microseconds * (NS_PER_S / US_PER_S)};

    timerfd_settime(dataplane->timer, 0, &when, NULL);
}

bool errands_open(struct dataplane *dataplane, struct error *error)
{
    dataplane->epoll = epoll_create1(EPOLL_CLOEXEC);
    dataplane->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (epoll_ctl(dataplane->epoll, EPOLL_CTL_ADD, dataplane->timer,
                  &(struct epoll_event){.events = EPOLLIN}) != 0)
        return fail(error, "cannot create a timer: %s", strerror(errno));
    dataplane->pause_us = PAUSE_MIN_US;
    set_timer(dataplane, dataplane->pause_us);
    return true;
}

void errands_close(struct dataplane *dataplane)
{
    if (dataplane->timer >= 0)
        close(dataplane->timer);
    if (dataplane->epoll >= 0)
        close(dataplane->epoll);
}

static void announce(struct engine *engine, void *unused __rte_unused)
{
    engine_announce(engine);
}

static void watch_link(struct dataplane *dataplane, struct nic *nic)
{
    bool moved = bond_watch(nic), up = nic_link_is_up(nic);

    if (up != nic->link_up)
        log_line(up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "port %s: link is %s", nic->port_name,
                 up ? "up" : "down");
    if (up && (moved || !nic->link_up))
        dataplane_call(dataplane, 0, announce, NULL);
    nic->link_up = up;
}

/* A virtual function asks when its card has been reset, and ena when its watchdog fires. */
static void watch_resets(struct dataplane *dataplane, struct nic *nic)
{
    bool newly = ethdev_asks_for_reset(nic) && !nic->out_of_service;

    if (newly) {
        nic_withdraw(nic);
        dataplane_await_turns(dataplane);
    }
    if (newly || (nic->out_of_service && dataplane->link_rounds % ROUNDS_A_SECOND == 0))
        nic_restore(nic, dataplane->bulletin.snapshot);
}

static void watch_devices(struct dataplane *dataplane)
{
    uint64_t now = rte_rdtsc();

    if (now < dataplane->links_due_at)
        return;
    /* Early enough that a timer of one interval always finds it due. */
    dataplane->links_due_at = now + rte_get_tsc_hz() / US_PER_S * (LINK_INTERVAL_US * 9 / 10);
    dataplane->link_rounds++;
    /* ena's watchdog is a timer of the thread that started the port. */
    rte_timer_manage();
    for (unsigned i = 0; i < dataplane->nic_count; i++) {
        watch_resets(dataplane, &dataplane->nics[i]);
        watch_link(dataplane, &dataplane->nics[i]);
        rss_watch(&dataplane->nics[i]);
    }
}

static bool serve_host(struct dataplane *dataplane)
{
    struct worker *first = dataplane->workers[0];
    bool busy = false;

    for (unsigned i = 0; i < dataplane->platform.setup.workers; i++)
        busy |= host_deliver(dataplane->host, dataplane->workers[i]->outlets[HOST_DEVICE].ring);
    if (!host_collect(dataplane->host, first->from_host))
        return busy;
    worker_wake(first);
    return true;
}

int dataplane_descriptor(const struct dataplane *dataplane)
{
    return dataplane->epoll;
}

void dataplane_serve(struct dataplane *dataplane)
{
    if (dataplane->running)
        watch_devices(dataplane);
    if (!dataplane->host)
        dataplane->pause_us = LINK_INTERVAL_US;
    else if (serve_host(dataplane))
        dataplane->pause_us = PAUSE_MIN_US;
    else
        dataplane->pause_us = RTE_MIN(dataplane->pause_us * 5 / 4, (uint64_t)PAUSE_MAX_US);
    set_timer(dataplane, dataplane->pause_us);
}
