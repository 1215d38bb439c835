/* One queue pair of a device. Only one thread may use it. */
#pragma once

#include <rte_mbuf.h>

struct queue {
    int tap; /* a tap's descriptor, or -1 for a DPDK port */
    uint16_t port, index;
    int node; /* of the thread that uses it */
    struct rte_mempool *mbufs;
    /* A DPDK port counts these itself. */
    struct {
        uint64_t rx_packets, rx_bytes, rx_no_buffer, tx_packets, tx_bytes, tx_errors;
    } counts;
} __rte_cache_aligned;

unsigned queue_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count);
/* Returns how many were taken, from the front. The rest stay the caller's. */
unsigned queue_send(struct queue *queue, struct rte_mbuf **frames, unsigned count);
