/* The wire format of memif 2.0: messages on a UNIX socket, and rings in the client's memory. */
#pragma once

#include <stdbool.h>

#include <rte_common.h>

#include "weir/net/wire.h"

enum {
    MEMIF_VERSION = 0x200,
    MEMIF_COOKIE = 0x3e31f20,
    MEMIF_MESSAGE_SIZE = 128,
    MEMIF_NAME_SIZE = 32,
    MEMIF_LINE = 64,
    MEMIF_ETHERNET = 0,      /* a mode */
    MEMIF_TO_SERVER = 1,     /* in a message about a ring */
    MEMIF_NO_INTERRUPTS = 1, /* in a ring */
    MEMIF_CONTINUED = 1,     /* in a descriptor */
};

enum memif_type {
    MEMIF_ACK = 1,
    MEMIF_HELLO,
    MEMIF_INIT,
    MEMIF_ADD_REGION,
    MEMIF_ADD_RING,
    MEMIF_CONNECT,
    MEMIF_CONNECTED,
    MEMIF_DISCONNECT,
};

struct memif_message {
    uint16_t type;
    union {
        char whole[MEMIF_MESSAGE_SIZE - sizeof(uint16_t)];
        struct {
            char name[MEMIF_NAME_SIZE];
            uint16_t min_version, max_version, last_region, last_ring[2];
            uint8_t log2_size_max;
        } PACKED hello;
        struct {
            uint16_t version;
            uint32_t id;
            uint8_t mode;
        } PACKED init;
        struct {
            uint16_t index;
            uint64_t size;
        } PACKED region; /* comes with its file */
        struct {
            uint16_t flags, index, region;
            uint32_t offset;
            uint8_t log2_size;
        } PACKED ring; /* comes with an eventfd */
        struct {
            uint32_t code;
            char reason[96];
        } PACKED disconnect;
    };
};

struct memif_descriptor {
    uint16_t flags, region;
    uint32_t length, offset, metadata;
};

/* In both directions the client moves the head, and the server the tail. Descriptors follow. */
struct memif_ring {
    uint32_t cookie;
    uint16_t flags, head;
    uint16_t tail __rte_aligned(MEMIF_LINE);
};

/* `file` goes along unless it is negative. */
bool memif_send_message(int control, const struct memif_message *message, int file);
/* False if the other end has gone. `file` is the caller's to close, or is -1. */
bool memif_receive_message(int control, struct memif_message *message, int *file);
