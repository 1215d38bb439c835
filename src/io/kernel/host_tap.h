/* A host interface as a tap. It has no offloads, so the kernel gives it finished packets. */
#pragma once

#include "weir/io/queue.h"

extern const struct queue_driver host_tap_driver;
