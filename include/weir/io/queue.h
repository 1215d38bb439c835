/* One queue pair of a device. Only one thread may use it. */
#pragma once

#include <rte_mbuf.h>

struct memif_handover;
struct ownership;

/* Each counter has one writer, and another thread reads it. */
static inline void counter_add(uint64_t *counter, uint64_t more)
{
    __atomic_store_n(counter, *counter + more, __ATOMIC_RELAXED);
}

static inline uint64_t counter_read(const uint64_t *counter)
{
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

struct rss_counts {
    uint64_t checked, misplaced;
};

/* The control core raises `wanted`, and the queue's thread looks at frames until it has as many. */
struct rss_samples {
    uint64_t wanted, taken;
    struct rss_counts counts;
    const struct ownership *ownership;
    unsigned queues;
};

struct queue {
    /* With neither of these, it is a DPDK port's. */
    int tap; /* a descriptor, or -1 */
    struct memif_handover *memif;
    uint16_t port, index;
    bool paused; /* while the control core resets the port */
    struct rss_samples samples;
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
