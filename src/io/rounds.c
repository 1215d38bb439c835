/* What the control core looks after in the data path: links, resets, RSS and the host's routes. */
#include <rte_timer.h>

#include "weir/base/log.h"

#include "dataplane_private.h"

enum { ROUNDS_A_SECOND = 1000 / DATAPLANE_ROUND_MS };

static void announce(struct engine *engine, void *nic)
{
    engine_announce(engine, ((const struct nic *)nic)->index);
}

static void watch_presence(struct nic *nic)
{
    if (nic->gone || !nic->kind->has_gone || !nic->kind->has_gone(nic))
        return;
    nic->gone = true;
    log_error("port %s: %s has been deleted; only a restart of weir attaches a new one",
              nic->port_name, nic->name);
}

static void watch_link(struct dataplane *dataplane, struct nic *nic)
{
    bool moved = bond_watch(nic), up = nic_link_is_up(nic);

    if (up != nic->link_up)
        log_line(up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "port %s: link is %s", nic->port_name,
                 up ? "up" : "down");
    if (up && (moved || !nic->link_up))
        dataplane_call(dataplane, 0, announce, nic);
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
    if (newly || (nic->out_of_service && dataplane->rounds % ROUNDS_A_SECOND == 0))
        nic_restore(nic, dataplane->bulletin.snapshot);
}

void dataplane_make_round(struct dataplane *dataplane)
{
    dataplane->rounds++;
    /* ena's watchdog is a timer of the thread that started the port. */
    rte_timer_manage();
    for (unsigned i = 0; i < dataplane->nic_count; i++) {
        watch_resets(dataplane, &dataplane->nics[i]);
        watch_presence(&dataplane->nics[i]);
        watch_link(dataplane, &dataplane->nics[i]);
        rss_watch(&dataplane->nics[i]);
    }
    if (dataplane->host && dataplane->rounds % ROUNDS_A_SECOND == 0)
        host_mend(dataplane->host);
}
