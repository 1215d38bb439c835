/* What the kinds of device that DPDK drives have in common. */
#pragma once

#include "nic.h"

enum card_event {
    CARD_ASKS_FOR_RESET = 1,
    CARD_RECOVERING = 2, /* the driver is resetting it by itself, and takes no calls meanwhile */
    CARD_RESTARTED = 4,  /* that has ended, and its flow rules and table are lost */
};

enum { ETHDEV_DESCRIPTORS = 2048 };
/* For the names of the vdevs that weir makes, well clear of those that a file gives. */
#define OWN_VDEV_NUMBER(nic) (9000 + (nic)->index)

unsigned ethdev_held_mbufs(const struct config_device *device, const struct platform_plan *plan);
bool ethdev_probe(struct nic *nic, const char *devargs, struct error *error);
/* Sets `port` to that of a pci or vdev device. */
bool ethdev_claim(struct nic *nic, const struct config_device *device, struct error *error);
bool ethdev_start(struct nic *nic, struct error *error);
/* True once for each time that the driver has told of it. */
bool ethdev_take_event(struct nic *nic, enum card_event event);
bool ethdev_takes_calls(const struct nic *nic);
/* Resets a port that no worker uses, and starts it again with the queues that it had. */
bool ethdev_reset(struct nic *nic, struct error *error);
bool ethdev_link_is_up(const struct nic *nic);
void ethdev_status(struct nic *nic, struct device_status *status);
void ethdev_close(struct nic *nic);
bool ethdev_accept_all(struct nic *nic);
void ethdev_accept_multicast(struct nic *nic);
