/* A host interface whose frames the kernel's vhost-net thread copies, by DPDK's virtio-user. */
#pragma once

#include "weir/io/platform.h"

/* Of each of its two rings. */
enum { VIRTIO_DESCRIPTORS = 512 };

/* False if this machine has no vhost-net at all. */
bool virtio_is_offered(void);
/* Creates the interface, and sets its DPDK port. After a failure the name is as it was. */
bool virtio_open(const char *name, unsigned index, const struct platform *platform, uint16_t *port,
                 struct error *error);
void virtio_close(uint16_t port);
