/* The states of a flow and how long it may idle in each. */
#pragma once

#include <stdint.h>

/*
 * X(id, key under `timeouts`, default seconds for a service, default seconds for a gateway rule).
 * A gateway's defaults are the minimums of RFC 4787, 5382 and 5508.
 */
#define TIMEOUTS(X)                                   \
    X(TCP_SYN_SENT, "tcp-syn-sent", 30, 240)          \
    X(TCP_SYN_RECEIVED, "tcp-syn-received", 30, 240)  \
    X(TCP_ESTABLISHED, "tcp-established", 7440, 7440) \
    X(TCP_FIN_WAIT, "tcp-fin-wait", 120, 240)         \
    X(TCP_CLOSE_WAIT, "tcp-close-wait", 900, 7440)    \
    X(TCP_LAST_ACK, "tcp-last-ack", 30, 240)          \
    X(TCP_TIME_WAIT, "tcp-time-wait", 120, 240)       \
    X(TCP_CLOSE, "tcp-close", 10, 10)                 \
    X(UDP, "udp", 300, 300)                           \
    X(ICMP, "icmp", 60, 60)

enum timeout {
#define X(id, ...) TIMEOUT_##id,
    TIMEOUTS(X)
#undef X
        TIMEOUT_COUNT
};

/* Records keep 32 bits of the millisecond clock, which compare correctly for 24 days. */
#define TIMEOUT_MAX_MS (14u * 24 * 3600 * 1000)

/* In a configuration, zero means "not set here". */
struct timeouts {
    uint32_t ms[TIMEOUT_COUNT];
};
