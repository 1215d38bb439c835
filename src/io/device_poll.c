/* What the control core looks after in the data path: links, resets, RSS and the host's routes. */
#include <limits.h>

#include <rte_timer.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "dataplane_private.h"

enum { POLLS_A_SECOND = 1000 / DATAPLANE_POLL_MS };

/* A switch that runs spanning tree drops all frames for up to 30 s after a link has come up. */
static const unsigned announced_after_seconds[] = {0, 4, 8, 16, 32};

static void announce(struct engine *engine, void *nic)
{
    engine_announce(engine, ((const struct nic *)nic)->index);
}

static void ask_neighbors_again(struct engine *engine, void *nic)
{
    engine_link_came_up(engine, ((const struct nic *)nic)->index);
}

static void watch_presence(struct nic *nic)
{
    if (nic->gone || !nic->kind->has_gone || !nic->kind->has_gone(nic))
        return;
    nic->gone = true;
    log_error("port %s: %s has been deleted; only a restart of weir attaches a new one",
              nic->port_name, nic->name);
}

static void set_link(struct nic *nic, bool up)
{
    if (up != nic->link_up)
        log_line(up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "port %s: link is %s", nic->port_name,
                 up ? "up" : "down");
    nic->link_up = up;
}

/* However short it was, the switch has forgotten the port's MACs and groups. */
static void note_lost_link(unsigned interface, void *context)
{
    struct dataplane *dataplane = context;

    for (unsigned i = 0; i < dataplane->nic_count; i++)
        if (dataplane->nics[i].interface == interface)
            set_link(&dataplane->nics[i], false);
}

static void watch_link(struct dataplane *dataplane, struct nic *nic)
{
    bool moved = bond_watch(nic), up = nic_link_is_up(nic);

    if (up && !nic->link_up)
        for (unsigned worker = 0; worker < dataplane->platform.setup.workers; worker++)
            dataplane_call(dataplane, worker, ask_neighbors_again, nic);
    if (moved || !nic->link_up)
        nic->polls_up = 0;
    set_link(nic, up);
    for (size_t i = 0; up && i < ARRAY_SIZE(announced_after_seconds); i++)
        if (nic->polls_up == announced_after_seconds[i] * POLLS_A_SECOND &&
            !dataplane_try_call(dataplane, 0, announce, nic))
            return;
    nic->polls_up += nic->polls_up < UINT_MAX;
}

/* A virtual function asks when its card has been reset, and ena when its watchdog fires. */
static void watch_card(struct dataplane *dataplane, struct nic *nic, struct nic *card)
{
    if (ethdev_take_event(card, CARD_RESTARTED))
        nic_reprogram(nic, dataplane->shared.snapshot);

    bool newly = ethdev_take_event(card, CARD_ASKS_FOR_RESET) && !card->out_of_service;

    if (newly) {
        nic_withdraw(nic, card);
        dataplane_await_turns(dataplane);
    }
    if (newly || (card->out_of_service && dataplane->polls % POLLS_A_SECOND == 0))
        nic_restore(nic, card, dataplane->shared.snapshot);
}

void dataplane_poll_devices(struct dataplane *dataplane)
{
    dataplane->polls++;
    /* ena's watchdog is a timer of the thread that started the port. */
    rte_timer_manage();
    link_events_read(dataplane->link_events, note_lost_link, dataplane);
    for (struct nic *nic = dataplane->nics; nic < dataplane->nics + dataplane->nic_count; nic++) {
        for (unsigned i = 0; nic_card(nic, i); i++)
            watch_card(dataplane, nic, nic_card(nic, i));
        watch_presence(nic);
        watch_link(dataplane, nic);
        rss_watch(nic);
    }
    if (dataplane->host && dataplane->polls % POLLS_A_SECOND == 0)
        host_repair(dataplane->host);
}
