/* The daemon's life: its socket, its signals and its event loop. */
#include "weir/control/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/config/load.h"

#include "control/commands/cluster/relay.h"
#include "control/commands/handlers.h"
#include "control/dns/dns.h"
#include "control/events/event_hub.h"
#include "control/events/nat_log.h"
#include "control/ha/pair.h"
#include "control/ha/route_announce.h"
#include "control/metrics/http.h"
#include "control/monitor/periodic.h"
#include "control/persist/state_file.h"
#include "control/rpc/server.h"
#include "control/rpc/socket_file.h"
#include "lifecycle.h"

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct daemon {
    struct event_base *events;
    struct event *signals[ARRAY_SIZE(handled_signals)];
    struct socket_file socket;
    struct running running;
};

/* Forwards on while the traffic moves to another node. A second signal cuts that short. */
static void leave(struct daemon *daemon)
{
    struct announcer *announcer = daemon->running.announcer;
    struct timeval linger = timeval_of_ms(daemon->running.config->announce.linger_ms);
    bool withdraws = announcer && announcer_hold(announcer, HOLD_STOPPING, true);
    bool resigns = daemon->running.pair && pair_leave(daemon->running.pair);

    if (withdraws || resigns)
        event_base_loopexit(daemon->events, &linger);
    else
        event_base_loopbreak(daemon->events);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct daemon *daemon = argument;
    struct change_report report = {0};

    (void)what;
    if (number == SIGHUP)
        reload_config(&daemon->running, &report);
    else
        leave(daemon);
    change_report_free(&report);
}

/* From here on a signal waits for the loop, so one during start-up is neither lost nor fatal. */
static void catch_signals(struct daemon *daemon)
{
    signal(SIGPIPE, SIG_IGN);
    /* DPDK's net_tap asks for a real-time signal a packet. When too many wait, SIGIO comes. */
    signal(SIGIO, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++) {
        daemon->signals[i] = evsignal_new(daemon->events, handled_signals[i], on_signal, daemon);
        event_add(daemon->signals[i], NULL);
    }
}

static void poll_devices(evutil_socket_t unused, short what, void *dataplane)
{
    (void)unused, (void)what;
    dataplane_poll_devices(dataplane);
}

static bool run_loop(struct daemon *daemon, struct error *error)
{
    struct running *running = &daemon->running;
    struct periodic *periodic = periodic_create(daemon->events, running);
    struct server *server =
        server_create(daemon->events, daemon->socket.listener, handle_call, running);
    struct event *device_poll =
        event_new(daemon->events, -1, EV_PERSIST, poll_devices, running->dataplane);
    struct timeval period = timeval_of_ms(DATAPLANE_POLL_MS);

    running->relay = relay_create(daemon->events, running, handle_here);
    dns_start(running, daemon->events);
    event_add(device_poll, &period);
    log_info("ready");
    sd_notify(0, "READY=1\nSTATUS=Running");

    bool served = event_base_dispatch(daemon->events) == 0 || fail(error, "the event loop failed");

    sd_notify(0, "STOPPING=1");
    event_free(device_poll);
    dns_stop(running);
    server_free(server);
    relay_free(running->relay);
    running->relay = NULL;
    periodic_free(periodic);
    return served;
}

static bool forward(struct daemon *daemon, struct error *error)
{
    struct running *running = &daemon->running;

    running->nat_log = nat_log_create(daemon->events, running, error);
    if (!running->nat_log || !running_launch(running, error))
        return false;
    if (config_has_vrrp(running->config) &&
        !(running->pair = pair_create(daemon->events, running, error)))
        return false;
    running->event_hub = event_hub_create(running->engines);
    running_check_health(running, daemon->events);

    bool announces = running->config->announce.enabled;

    running->announcer = announces ? announcer_create(daemon->events, running, error) : NULL;

    bool served = (!announces || running->announcer) && run_loop(daemon, error);

    pair_free(running->pair);
    running->pair = NULL;
    announcer_free(running->announcer);
    running->announcer = NULL;
    free(running->event_hub);
    return served;
}

/* The socket comes first, so that a second daemon is refused before it touches a device. */
static bool run(struct daemon *daemon, const char *path, struct config *config, struct error *error)
{
    if (!socket_file_claim(&daemon->socket, config->control.socket, error)) {
        config_free(config);
        return false;
    }

    struct running *running = &daemon->running;
    struct metrics *metrics = NULL;
    struct error unsaved;
    bool served = running_start(running, path, config, daemon->events, error);

    if (served && running->config->control.metrics.port)
        served = (metrics = metrics_create(daemon->events, running, error));
    served = served && forward(daemon, error);
    metrics_free(metrics);
    if (running->dataplane)
        dataplane_stop(running->dataplane);
    if (!nat_log_free(running->nat_log) && served)
        served = fail(error, "stopped, but the NAT log has lost records");
    running->nat_log = NULL;

    bool saved = state_file_save(running, served ? error : &unsaved);

    if (!served && !saved)
        log_error("%s", unsaved.text);

    running_stop(running);
    socket_file_release(&daemon->socket);
    return served && saved;
}

int daemon_run(const char *config_path)
{
    struct daemon daemon = {.events = event_base_new()};
    struct error error;

    if (!daemon.events) {
        log_error("cannot create the event loop");
        return EXIT_FAILURE;
    }
    catch_signals(&daemon);

    struct config *config = config_load_or_report(config_path);
    bool served = config && run(&daemon, config_path, config, &error);

    if (served)
        log_info("stopped");
    else if (config)
        log_error("%s", error.text);
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
        event_free(daemon.signals[i]);
    event_base_free(daemon.events);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
