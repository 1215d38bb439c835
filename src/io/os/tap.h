/* Creating taps, for ports, host interfaces and announced routes. */
#pragma once

#include <net/if.h>
#include <stdbool.h>

enum tap_use {
    TAP_ALONE,       /* a new tap of one queue, or a persistent one */
    TAP_FIRST_QUEUE, /* likewise, with room for more queues, and with virtio-net headers */
    TAP_NEXT_QUEUE,
};

/* A descriptor that does not block, or -1 with errno set. EBUSY means that the name is taken. */
int tap_open(const char *name, enum tap_use use);
/*
 * Likewise, but a new tap's ifindex follows from `final_name`. A socket is bound to an interface by
 * that number, so it works again when the next weir has made the tap anew.
 */
int tap_open_numbered(const char *name, enum tap_use use, const char *final_name);
/* Lets the kernel leave checksums and segmentation undone. False with errno set. */
bool tap_start_offloads(int tap);
/* A persistent tap would keep them for its next reader, who may not expect them. */
void tap_stop_offloads(int tap);
bool tap_name(int tap, char name[IFNAMSIZ]);
/* Why tap_open() failed with this errno, in plain words. */
const char *tap_strerror(int number);
