/* The kernel's network interfaces, by name. Setters return false with errno set. */
#pragma once

#include <net/if.h>

#include "weir/base/error.h"
#include "weir/net/address.h"

/* IFF_ bits, or -1 if there is no such interface. */
int netif_flags(const char *name);
bool netif_change_flags(const char *name, int set, int clear);
/* -1 if there is no such interface. */
int netif_mtu(const char *name);
bool netif_set_mtu(const char *name, unsigned mtu);
bool netif_set_mac(const char *name, const struct mac *mac);
bool netif_rename(const char *name, const char *new_name);
bool netif_set_queue_length(const char *name, unsigned frames);
/* Has the kernel send nothing there of its own accord. */
void netif_silence(const char *name);

unsigned netif_receive_queues(const char *name);
bool netif_merges_frames(const char *name);
/* True if the kernel has an address there, other than an IPv6 link-local one. */
bool netif_has_address(const char *name);
/* Frames that the kernel dropped on their way out of it. */
uint64_t netif_unsent_frames(const char *name);

enum tap_use {
    TAP_ALONE,       /* a new tap of one queue, or a persistent one */
    TAP_FIRST_QUEUE, /* likewise, with room for more queues */
    TAP_NEXT_QUEUE,
};

/* A descriptor that does not block, or -1 with errno set. EBUSY means that the name is taken. */
int tap_open(const char *name, enum tap_use use);
bool tap_name(int tap, char name[IFNAMSIZ]);
/* Why tap_open() failed with this errno, in plain words. */
const char *tap_trouble(int number);
