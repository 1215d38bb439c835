/* A host interface whose frames the kernel's vhost-net thread copies, by DPDK's virtio-user. */
#pragma once

#include "weir/io/platform.h"

/* Of each of its two rings. */
enum { VIRTIO_DESCRIPTORS = 512 };

/* Creates the interface, and sets its DPDK port. After a failure the name is as it was. */
bool virtio_open(const struct config_port *config, unsigned index, const struct platform *platform,
                 uint16_t *port);
void virtio_close(uint16_t port);
