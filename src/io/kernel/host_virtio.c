/* Creates a host interface with virtio-user. */
#include "host_virtio.h"

#include <net/if.h>
#include <unistd.h>

#include <rte_ethdev.h>
#include <rte_random.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "io/device/ethdev.h"
#include "io/eal/eal.h"
#include "io/os/netif.h"
#include "io/os/tap.h"

#define VHOST_NET "/dev/vhost-net"
/* Without one the driver logs an error. The port's replaces it before the interface is up. */
#define INTERIM_MAC "02:00:00:00:00:01"

/* Without merged buffers no frame comes in pieces; the kernel drops one that overfills an mbuf. */
static bool probe(struct nic *nic, const char *interface, const char *final_name,
                  struct error *error)
{
    /* The driver cannot choose an ifindex, but joins a tap that is there. */
    int tap = tap_open_numbered(interface, TAP_FIRST_QUEUE, final_name);
    char *devargs = xasprintf("virtio_user%u,path=" VHOST_NET ",iface=%s,queue_size=%d,mrg_rxbuf=0"
                              ",mac=" INTERIM_MAC,
                              OWN_VDEV_NUMBER(nic), interface, VIRTIO_DESCRIPTORS);
    bool probed = ethdev_probe(nic, devargs, error);

    free(devargs);
    if (tap >= 0)
        close(tap);
    return probed;
}

/*
 * With no offload asked for, the kernel finishes checksums and segments by itself. That the kernel
 * has refused the memory or the rings, the driver only logs.
 */
static bool start(uint16_t port, const struct platform *platform, struct error *error)
{
    struct rte_mempool *mbufs = platform->setup.worker[0].mbufs;
    bool started =
        rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) == 0 &&
        rte_eth_rx_queue_setup(port, 0, VIRTIO_DESCRIPTORS, SOCKET_ID_ANY, NULL, mbufs) == 0 &&
        rte_eth_tx_queue_setup(port, 0, VIRTIO_DESCRIPTORS, SOCKET_ID_ANY, NULL) == 0 &&
        rte_eth_dev_start(port) == 0;

    return (started && !*eal_errors()) || fail(error, "it did not start%s", eal_errors());
}

/*
 * The interface gets its name last, because the driver would join another process's tap of that
 * name, and keeps its tap open after some failures.
 */
bool virtio_open(const struct config_port *config, unsigned index, const struct platform *platform,
                 uint16_t *port)
{
    struct nic nic = {.index = index};
    char interim[IFNAMSIZ];
    struct error cause;

    if (access(VHOST_NET, F_OK) != 0)
        return false;
    snprintf(interim, sizeof(interim), "weir%08x", (uint32_t)rte_rand());
    /* Without them the mbufs may lie in a heap of ours, which the driver hides from the kernel. */
    if ((platform->hugepages || fail(&cause, "it needs hugepages")) &&
        probe(&nic, interim, config->host_interface, &cause) && start(nic.port, platform, &cause) &&
        (netif_rename(interim, config->host_interface) ||
         fail(&cause, "it cannot have that name: %m"))) {
        *port = nic.port;
        return true;
    }
    ethdev_close(&nic);
    log_info("port %s: using a tap for %s, not virtio-user: %s", config->name,
             config->host_interface, cause.text);
    return false;
}

void virtio_close(uint16_t port)
{
    ethdev_close(&(struct nic){.has_port = true, .port = port});
}
