/* What the kinds of device on a kernel interface have in common. */
#pragma once

#include "io/os/netif.h"
#include "nic.h"

/* Checks that a kernel interface exists, and brings it up with at least the device's MTU. */
bool nic_raise_interface(struct nic *nic, struct error *error);
bool nic_interface_is_up(const struct nic *nic);
bool nic_interface_has_gone(const struct nic *nic);
