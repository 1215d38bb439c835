/* The kernel's interfaces on weir's ports. Everything here runs on the control core. */
#pragma once

#include "weir/io/platform.h"
#include "weir/io/worker.h"

struct host;

/* Creates the interfaces, and adds the descriptors of those that are taps to an epoll set. */
struct host *host_open(const struct config *config, const struct platform *platform, int epoll,
                       struct error *error);
void host_close(struct host *host);
/* "tap" or "virtio-user". NULL if the port has no interface. */
const char *host_kind(const struct host *host, unsigned port);

/* Gives them the snapshot's MACs, MTUs, addresses and routes. Warns of what fails. */
void host_follow(struct host *host, const struct snapshot *snapshot);

/* Each moves a bounded number of frames between a ring and the kernel. True if there were any. */
bool host_deliver(struct host *host, struct rte_ring *to_host);
bool host_collect(struct host *host, struct rte_ring *from_host);
