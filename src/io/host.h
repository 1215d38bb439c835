/* The kernel's interfaces on weir's ports. Everything here runs on the control core. */
#pragma once

#include "weir/io/platform.h"
#include "weir/io/worker.h"

struct host;

/* Creates the taps, and adds their descriptors to an epoll set. */
struct host *host_open(const struct config *config, struct rte_mempool *mbufs, int epoll,
                       struct error *error);
void host_close(struct host *host);

/* Gives the taps the snapshot's MACs, MTUs, addresses and routes. Warns of what fails. */
void host_follow(struct host *host, const struct snapshot *snapshot);

/* Each moves a bounded number of frames between a ring and the taps. True if there were any. */
bool host_deliver(struct host *host, struct rte_ring *to_host);
bool host_collect(struct host *host, struct rte_ring *from_host);
