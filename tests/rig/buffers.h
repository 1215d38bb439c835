/*
 * A mempool that takes each mbuf from malloc(), so that a sanitizer sees its bounds and any use
 * after it is freed, and so that a test can count mbufs and withhold them.
 */
#pragma once

#include <rte_mbuf.h>

struct buffers {
    struct rte_mempool *pool;
    unsigned in_use;
    unsigned allowance; /* how many more it gives; UINT_MAX is no limit */
    uint8_t garbage;    /* fills each new mbuf, as an earlier packet's bytes would */
};

/* Does nothing after the first time. */
void start_eal(void);

/* Starts the EAL too. */
void buffers_open(struct buffers *buffers, uint8_t garbage);
void buffers_close(struct buffers *buffers);
/* Whatever the allowance, as a NIC has filled its queue beforehand. */
struct rte_mbuf *buffers_take(struct buffers *buffers);
