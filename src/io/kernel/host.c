/* Creates the host interfaces, and moves frames between them and the workers' rings. */
#include "host.h"

#include <errno.h>
#include <net/if.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/io/queue.h"

#include "host_routing.h"
#include "host_tap.h"
#include "host_virtio.h"
#include "io/os/netif.h"
#include "io/os/tap.h"

/* Bursts from one ring or tap in one go, so that a flood on one leaves time for the others. */
enum { BURSTS_MAX = 4 };

struct host_port {
    char *name;   /* NULL if the port has no interface */
    int tap;      /* or -1 for virtio-user */
    bool removed; /* by someone else; the host thread notices */
    uint16_t virtio;
    struct host_routing routing;
};

struct host {
    const struct platform *platform;
    int epoll;
    unsigned port_count;
    struct host_port ports[PORTS_MAX];
};

static bool open_port(struct host *host, unsigned index, const struct config_port *config,
                      bool may_use_virtio, struct error *error)
{
    bool is_tap =
        !may_use_virtio || !virtio_open(config, index, host->platform, &host->ports[index].virtio);
    int tap =
        is_tap ? tap_open_numbered(config->host_interface, TAP_ALONE, config->host_interface) : -1;
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = index};

    if (is_tap && tap < 0)
        return fail(error,
                    "port %s: cannot create the host interface %s: %s. To do without it, set "
                    "`host-interface: none` on the port",
                    config->name, config->host_interface, tap_strerror(errno));
    host->ports[index].name = xstrdup(config->host_interface);
    host->ports[index].tap = tap;
    /* The engine routes and resolves for the kernel. */
    netif_silence(config->host_interface);
    /* Answers to health checks come in here, even if the machine's own route leads elsewhere. */
    netif_loosen_rp_filter(config->host_interface, false);
    if (is_tap && epoll_ctl(host->epoll, EPOLL_CTL_ADD, tap, &event) != 0)
        return fail(error, "cannot watch %s: %s", config->host_interface, strerror(errno));
    return true;
}

struct host *host_open(const struct config *config, const struct platform *platform,
                       struct error *error)
{
    struct host *host = xcalloc(1, sizeof(*host));

    host->platform = platform;
    host->port_count = config->ports.count;
    host->epoll = epoll_create1(EPOLL_CLOEXEC);

    bool opened = host->epoll >= 0 || fail(error, "cannot watch the host interfaces: %m");

    for (unsigned i = 0; opened && i < host->port_count; i++)
        if (config->ports.items[i].host_interface)
            opened = open_port(host, i, &config->ports.items[i], true, error);
    if (opened)
        return host;
    host_close(host);
    return NULL;
}

static bool is_virtio(const struct host_port *port)
{
    return port->name && port->tap < 0;
}

static bool is_present(const struct host_port *port)
{
    return port->name && !__atomic_load_n(&port->removed, __ATOMIC_RELAXED);
}

struct host_status host_status(const struct host *host, unsigned index)
{
    const struct host_port *port = &host->ports[index];
    const char *kind = is_virtio(port) ? "virtio-user" : "tap";

    return (struct host_status){port->name, is_present(port) ? kind : NULL};
}

static void close_port(struct host *host, unsigned index)
{
    struct host_port *port = &host->ports[index];

    host_routing_follow(&port->routing, port->name, NULL, index);
    if (is_virtio(port))
        virtio_close(port->virtio);
    else
        close(port->tap);
    free(port->name);
    *port = (struct host_port){0};
}

static bool wants_interface(const struct config *config, unsigned index)
{
    return index < config->ports.count && config->ports.items[index].host_interface;
}

bool host_has_ports_of(const struct host *host, const struct config *config)
{
    for (unsigned i = 0; i < PORTS_MAX; i++)
        if (wants_interface(config, i) != (host && host->ports[i].name))
            return false;
    return true;
}

/* They are taps, since virtio-user would need mbufs that were not set aside for it. */
bool host_add_ports(struct host *host, const struct config *config, struct error *error)
{
    host->port_count = RTE_MAX(host->port_count, (unsigned)config->ports.count);
    for (unsigned i = 0; i < config->ports.count; i++)
        if (wants_interface(config, i) && !host->ports[i].name &&
            !open_port(host, i, &config->ports.items[i], false, error))
            return false;
    return true;
}

void host_remove_ports(struct host *host, const struct config *config)
{
    for (unsigned i = 0; i < host->port_count; i++)
        if (host->ports[i].name && !wants_interface(config, i))
            close_port(host, i);
    host->port_count = config->ports.count;
}

void host_close(struct host *host)
{
    if (!host)
        return;
    for (unsigned i = 0; i < host->port_count; i++)
        if (host->ports[i].name)
            close_port(host, i);
    if (host->epoll >= 0)
        close(host->epoll);
    free(host);
}

/* A DHCP server tells the kernel its clients' MACs, which go stale unless it may ask again. */
static bool set_flags(const char *name, const struct port *port)
{
    int wanted = IFF_UP | (port->link_protocols ? IFF_MULTICAST : 0) |
                 (port->link_protocols & LINK_DHCP ? 0 : IFF_NOARP);

    return netif_change_flags(name, wanted, (IFF_MULTICAST | IFF_NOARP) & ~wanted);
}

void host_follow(struct host *host, const struct snapshot *snapshot)
{
    for (unsigned i = 0; i < host->port_count; i++) {
        const struct port *port = &snapshot->ports[i];
        const char *name = host->ports[i].name;

        if (!is_present(&host->ports[i]))
            continue;
        if (!netif_set_mac(name, &port->mac) || !netif_set_mtu(name, port->options.mtu) ||
            !set_flags(name, port))
            log_warning("cannot set up the host interface %s: %s", name, strerror(errno));
        host_routing_follow(&host->ports[i].routing, name, snapshot, i);
    }
}

void host_repair(struct host *host)
{
    for (struct host_port *port = host->ports; port < host->ports + host->port_count; port++)
        if (is_present(port) && netif_is_up(port->name))
            host_routing_repair(&port->routing, port->name, port - host->ports);
}

static struct queue port_queue(const struct host *host, unsigned index)
{
    return (struct queue){.driver =
                              is_virtio(&host->ports[index]) ? &ethdev_driver : &host_tap_driver,
                          .descriptor = host->ports[index].tap,
                          .port = host->ports[index].virtio,
                          .mbufs = host->platform->setup.worker[0].mbufs};
}

/* The kernel counts what it refuses, as when the operator has taken the interface down. */
static void deliver(struct host *host, struct rte_mbuf *frame)
{
    struct queue queue = port_queue(host, frame->port);

    if (!is_present(&host->ports[frame->port]) || queue.driver->send(&queue, &frame, 1) == 0)
        rte_pktmbuf_free(frame);
}

bool host_deliver(struct host *host, struct rte_ring *to_host)
{
    struct rte_mbuf *frames[BURSTS_MAX * BURST_MAX];
    unsigned count = rte_ring_sc_dequeue_burst(to_host, (void **)frames, ARRAY_SIZE(frames), NULL);

    for (unsigned i = 0; i < count; i++)
        deliver(host, frames[i]);
    return count > 0;
}

/* Reads no more than fits, so that the kernel's queue pushes back on its senders. */
static bool collect(const struct host *host, unsigned index, struct rte_ring *from_host)
{
    struct rte_mbuf *frames[BURSTS_MAX * BURST_MAX];
    struct queue queue = port_queue(host, index);
    unsigned room = RTE_MIN(rte_ring_free_count(from_host), (unsigned)ARRAY_SIZE(frames));
    unsigned count = queue.driver->receive(&queue, frames, room);

    for (unsigned i = 0; i < count; i++)
        frames[i]->port = index;
    rte_ring_sp_enqueue_burst(from_host, (void **)frames, count, NULL);
    return count > 0;
}

bool host_collect(struct host *host, struct rte_ring *from_host)
{
    struct epoll_event ready[PORTS_MAX];
    int count = epoll_wait(host->epoll, ready, PORTS_MAX, 0);
    bool busy = count > 0;

    for (unsigned i = 0; i < host->port_count; i++)
        if (is_virtio(&host->ports[i]))
            busy |= collect(host, i, from_host);
    for (int i = 0; i < count; i++) {
        struct host_port *port = &host->ports[ready[i].data.u32];

        /* A deleted tap stays ready for ever. */
        if ((ready[i].events & EPOLLERR) && netif_flags(port->name) < 0) {
            log_warning("the host interface %s was removed; restart weir to get it back",
                        port->name);
            epoll_ctl(host->epoll, EPOLL_CTL_DEL, port->tap, NULL);
            __atomic_store_n(&port->removed, true, __ATOMIC_RELAXED);
        } else {
            collect(host, ready[i].data.u32, from_host);
        }
    }
    return busy;
}

void host_await(const struct host *host, uint64_t microseconds)
{
    struct timespec limit = {.tv_nsec = (long)microseconds * 1000};

    ppoll(&(struct pollfd){.fd = host->epoll, .events = POLLIN}, 1, &limit, NULL);
}
