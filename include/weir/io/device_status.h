/* What a device, a member of a bond or a host interface reports of itself. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct device_status {
    const char *driver;
    int numa_node; /* -1 if unknown */
    bool link_up;
    uint32_t speed_mbps; /* 0 if unknown */
    unsigned queues;
    bool rss;        /* it has taken weir's key and table, and no sample has shown otherwise */
    bool host_queue; /* it steers the host's traffic to a queue of its own */
    uint64_t rx_packets, rx_bytes, rx_missed, rx_errors, rx_no_buffer;
    uint64_t tx_packets, tx_bytes, tx_errors;
    uint64_t rss_checked, rss_misplaced; /* sampled packets, and those on the wrong queue */
};

/* From worst to best. */
enum member_state { MEMBER_DOWN, MEMBER_NEGOTIATING, MEMBER_STANDBY, MEMBER_ACTIVE };

struct member_status {
    const char *device;
    enum member_state state;
    struct device_status nic;
};

const char *member_state_name(enum member_state state);

struct host_status {
    const char *name; /* NULL if the port was given no host interface */
    const char *kind; /* "tap" or "virtio-user"; NULL if it has none now */
};
