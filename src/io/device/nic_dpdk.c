/* The kinds of device that are a DPDK port and little more: pci, vdev and af_xdp. */
#include "weir/base/alloc.h"
#include "weir/doctor/machine.h"
#include "weir/net/offload.h"

#include "ethdev.h"
#include "io/eal/eal.h"
#include "nic_interface.h"

/* Its fill, receive, transmit and completion rings. */
enum { AF_XDP_MBUFS_A_QUEUE = 4 * 2048 };

static bool open_port(struct nic *nic, const struct config_device *device, struct error *error)
{
    return ethdev_claim(nic, device, error) && ethdev_start(nic, error);
}

static unsigned af_xdp_rings(const struct config_device *device, const struct platform_plan *plan)
{
    unsigned workers = plan->config->workers.count;

    return (machine_receive_queues(plan->root, device->name) + workers - 1) / workers *
           AF_XDP_MBUFS_A_QUEUE;
}

/* Under XDP a veth's peer stops sending GSO frames, but still leaves checksums unfinished. */
static unsigned receive_from_veth(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    count = ethdev_driver.receive(queue, frames, count);
    for (unsigned i = 0; i < count; i++)
        finish_unmarked_checksum(frames[i]);
    return count;
}

static unsigned send_to_veth(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    return ethdev_driver.send(queue, frames, count);
}

static const struct queue_driver veth_driver = {receive_from_veth, send_to_veth};

static bool open_af_xdp(struct nic *nic, const struct config_device *device __rte_unused,
                        struct error *error)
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
    bool opened = ethdev_probe(nic, devargs, error) && ethdev_start(nic, error);

    eal_unmute(stderr, saved);
    free(devargs);
    if (opened && netif_is_veth(nic->name))
        for (unsigned i = 0; i < nic->rx_queues; i++)
            nic->queues[i].driver = &veth_driver;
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

    ethdev_close(nic);
    eal_unmute(stderr, saved);
}

const struct nic_kind ethdev_nic = {
    .shares_mbufs = true,
    .held_mbufs = ethdev_held_mbufs,
    .open = open_port,
    .accept_all = ethdev_accept_all,
    .link_is_up = ethdev_link_is_up,
    .status = ethdev_status,
    .close = ethdev_close,
};

const struct nic_kind af_xdp_nic = {
    .held_mbufs = af_xdp_rings,
    .open = open_af_xdp,
    .accept_all = ethdev_accept_all,
    .link_is_up = nic_interface_is_up,
    .has_gone = nic_interface_has_gone,
    .status = af_xdp_status,
    .close = close_af_xdp,
};
