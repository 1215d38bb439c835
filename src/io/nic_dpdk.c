/* The kinds of device that are a DPDK port and little more: pci, vdev and af_xdp. */
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include <rte_ethdev.h>
#include <rte_pci.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "eal.h"
#include "netif.h"
#include "nic.h"
#include "sysfs.h"

/* Its fill, receive, transmit and completion rings. */
enum { AF_XDP_MBUFS_A_QUEUE = 4 * 2048 };

static unsigned descriptors(const char *name __rte_unused, unsigned workers __rte_unused)
{
    return 2 * ETHDEV_DESCRIPTORS;
}

static bool accept_all(struct nic *nic)
{
    return rte_eth_promiscuous_enable(nic->port) == 0;
}

/* Neighbor solicitations for every address that weir answers for go to a multicast MAC. */
static bool start(struct nic *nic, struct error *error)
{
    if (!ethdev_start(nic, nic->mtu, error))
        return false;
    if (rte_eth_allmulticast_enable(nic->port) != 0)
        nic->promiscuous = accept_all(nic);
    return true;
}

static void stop(struct nic *nic)
{
    /* On a kernel interface the flag would outlast weir. */
    if (nic->promiscuous)
        rte_eth_promiscuous_disable(nic->port);
    ethdev_close(nic);
}

static bool explain_missing_pci(const struct nic *nic, struct error *error)
{
    char address[PCI_PRI_STR_SIZE], driver[PATH_MAX] = "";
    struct rte_pci_addr parsed;

    snprintf(address, sizeof(address), "%.*s", (int)strcspn(nic->name, ","), nic->name);
    if (rte_pci_addr_parse(address, &parsed) == 0)
        rte_pci_device_name(&parsed, address, sizeof(address));
    if (access(sysfs_path("/sys/bus/pci/devices/%s", address).text, F_OK) != 0)
        return fail(error, "this machine has no such PCI device; `lspci -D` lists them");

    bool bound = readlink(sysfs_path("/sys/bus/pci/devices/%s/driver", address).text, driver,
                          sizeof(driver) - 1) > 0;
    const char *name = bound ? basename(driver) : "no driver";

    /* Mellanox cards stay with their kernel driver. */
    if (strcmp(name, "vfio-pci") == 0 || strstr(name, "uio") || strstr(name, "mlx"))
        return fail(error,
                    "DPDK cannot drive it: check that the IOMMU is on, that weir may open "
                    "/dev/vfio, and that no other process has the device%s",
                    eal_errors());
    return fail(error, "it is bound to %s; hand it over with `dpdk-devbind.py --bind=vfio-pci %s`",
                name, address);
}

static void warn_if_far(const struct nic *nic)
{
    int node = rte_eth_dev_socket_id(nic->port);

    for (unsigned worker = 0; worker < nic->platform->setup.workers; worker++)
        if (node < 0 || nic->platform->node[worker] == node)
            return;
    log_warning("port %s is on NUMA node %d, where no worker is; that costs speed", nic->port_name,
                node);
}

static bool open_pci(struct nic *nic, struct error *error)
{
    if (!ethdev_find(nic, nic->name))
        return explain_missing_pci(nic, error);
    warn_if_far(nic);
    return start(nic, error);
}

static void pci_status(struct nic *nic, struct device_status *status)
{
    ethdev_status(nic, status);
    status->numa_node = rte_eth_dev_socket_id(nic->port);
}

static bool open_vdev(struct nic *nic, struct error *error)
{
    return ethdev_probe(nic, nic->name, error) && start(nic, error);
}

static unsigned af_xdp_rings(const char *name, unsigned workers)
{
    return (netif_receive_queues(name) + workers - 1) / workers * AF_XDP_MBUFS_A_QUEUE;
}

static bool open_af_xdp(struct nic *nic, struct error *error)
{
    if (!nic_raise_interface(nic, error))
        return false;

    unsigned queues = netif_receive_queues(nic->name);

    if (queues > QUEUES_MAX)
        return fail(error, "it has %u queues; lower that with `ethtool -L %s combined %u`", queues,
                    nic->name, nic->platform->setup.workers);

    char *devargs =
        xasprintf("net_af_xdp%u,iface=%s,queue_count=%u", OWN_VDEV_NUMBER(nic), nic->name, queues);
    int saved = eal_mute(stderr); /* libxdp and libbpf chatter */
    bool opened = ethdev_probe(nic, devargs, error) && start(nic, error);

    eal_unmute(stderr, saved);
    free(devargs);
    return opened;
}

static void af_xdp_status(struct nic *nic, struct device_status *status)
{
    ethdev_status(nic, status);
    status->speed_mbps = 0; /* the driver makes one up */
}

static void close_af_xdp(struct nic *nic)
{
    int saved = eal_mute(stderr);

    stop(nic);
    eal_unmute(stderr, saved);
}

const struct nic_kind pci_nic = {
    .label = "pci",
    .shares_mbufs = true,
    .held_mbufs = descriptors,
    .open = open_pci,
    .accept_all = accept_all,
    .link_is_up = ethdev_link_is_up,
    .status = pci_status,
    .close = stop,
};

const struct nic_kind vdev_nic = {
    .label = "vdev",
    .shares_mbufs = true,
    .held_mbufs = descriptors,
    .open = open_vdev,
    .accept_all = accept_all,
    .link_is_up = ethdev_link_is_up,
    .status = ethdev_status,
    .close = stop,
};

const struct nic_kind af_xdp_nic = {
    .label = "af_xdp",
    .held_mbufs = af_xdp_rings,
    .open = open_af_xdp,
    .accept_all = accept_all,
    .link_is_up = nic_interface_is_up,
    .status = af_xdp_status,
    .close = close_af_xdp,
};
