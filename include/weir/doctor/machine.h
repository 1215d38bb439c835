/* Facts from /sys and /proc under `root`, which is empty for this machine. */
#pragma once

#include "weir/config/model.h"

/* 0 if unknown. */
int machine_cpu_node(const char *root, unsigned cpu);
/* -1 if unknown, or if it is no PCI device. */
int machine_card_node(const char *root, const struct config_device *device);
/* Of a kernel interface. At least 1. */
unsigned machine_receive_queues(const char *root, const char *interface);
