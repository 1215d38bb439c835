/* Creating taps, for ports, host interfaces and announced routes. */
#pragma once

#include <net/if.h>
#include <stdbool.h>

enum tap_use {
    TAP_ALONE,       /* a new tap of one queue, or a persistent one */
    TAP_FIRST_QUEUE, /* likewise, with room for more queues */
    TAP_NEXT_QUEUE,
};

/* A descriptor that does not block, or -1 with errno set. EBUSY means that the name is taken. */
int tap_open(const char *name, enum tap_use use);
bool tap_name(int tap, char name[IFNAMSIZ]);
/* Why tap_open() failed with this errno, in plain words. */
const char *tap_strerror(int number);
