/*
 * A tap, read and written directly. DPDK's tap driver does the same, but sends nothing over 1,522
 * bytes, raises a signal for each frame, and gives both ends one MAC, which a bridge cannot serve.
 */
#include <errno.h>
#include <net/if.h>
#include <unistd.h>

#include <rte_ether.h>

#include "io/os/tap.h"
#include "nic_interface.h"

/* Enough for some thousands of clients that connect at once. */
enum { TAP_QUEUE_FRAMES = 16384 };

/* A longer frame is cut to the mbuf's room, where it is still over every MTU. */
static unsigned read_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i] = rte_pktmbuf_alloc(queue->mbufs);

        if (!frame) {
            counter_add(&queue->counts.rx_no_buffer, 1);
            return i;
        }

        ssize_t size =
            read(queue->descriptor, rte_pktmbuf_mtod(frame, void *), rte_pktmbuf_tailroom(frame));

        if (size <= 0) {
            rte_pktmbuf_free(frame);
            return i;
        }
        frame->pkt_len = frame->data_len = size;
        counter_add(&queue->counts.rx_packets, 1);
        counter_add(&queue->counts.rx_bytes, size);
    }
    return count;
}

static unsigned write_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        if (write(queue->descriptor, rte_pktmbuf_mtod(frame, void *), frame->data_len) < 0) {
            counter_add(&queue->counts.tx_errors, 1);
            return i;
        }
        counter_add(&queue->counts.tx_packets, 1);
        counter_add(&queue->counts.tx_bytes, frame->data_len);
        rte_pktmbuf_free(frame);
    }
    return count;
}

const struct queue_driver tap_driver = {read_frames, write_frames};

static bool open_tap(struct nic *nic, const struct config_device *device __rte_unused,
                     struct error *error)
{
    /* A persistent tap may have been made with one queue. */
    while (nic->rx_queues < nic->platform->setup.workers) {
        int tap = tap_open(nic->name, nic->rx_queues ? TAP_NEXT_QUEUE : TAP_FIRST_QUEUE);

        if (tap < 0)
            break;
        nic->queues[nic->rx_queues].driver = &tap_driver;
        nic->queues[nic->rx_queues++].descriptor = tap;
    }
    if (nic->rx_queues == 0)
        return fail(error, "cannot create the tap: %s", tap_strerror(errno));
    nic->tx_queues = nic->rx_queues;
    rte_eth_random_addr(nic->mac.bytes);
    netif_set_queue_length(nic->name, TAP_QUEUE_FRAMES);
    netif_set_mtu(nic->name, nic->mtu);
    return nic_raise_interface(nic, error);
}

/* A tap that has moved to another namespace still works, but cannot be asked. */
static bool tap_link_is_up(const struct nic *nic)
{
    return !netif_is_here(nic->name) || netif_is_up(nic->name);
}

static bool tap_has_gone(const struct nic *nic)
{
    return !tap_name(nic->queues[0].descriptor, (char[IFNAMSIZ]){0});
}

static void tap_status(struct nic *nic, struct device_status *status)
{
    status->rx_missed = netif_unsent_frames(nic->name);
}

static void close_tap(struct nic *nic)
{
    for (unsigned i = 0; i < nic->rx_queues; i++)
        close(nic->queues[i].descriptor);
}

const struct nic_kind tap_nic = {
    .open = open_tap,
    .link_is_up = tap_link_is_up,
    .has_gone = tap_has_gone,
    .status = tap_status,
    .close = close_tap,
};
