/* The states of a flow. */
#pragma once

#include "weir/policy/timeouts.h"

/* When the table is full, classes are given up in this order; the last never is. */
enum flow_class { CLASS_CLOSED, CLASS_UNANSWERED, CLASS_ESTABLISHED, FLOW_CLASSES };

/* X(id, name, timeout, class) */
#define FLOW_STATES(X)                                                \
    X(TCP_ESTABLISHED, "established", TCP_ESTABLISHED, ESTABLISHED)   \
    X(UDP_ANSWERED, "established", UDP, ESTABLISHED)                  \
    X(UDP_UNANSWERED, "unanswered", UDP, UNANSWERED)                  \
    X(ICMP_ANSWERED, "established", ICMP, ESTABLISHED)                \
    X(ICMP_UNANSWERED, "unanswered", ICMP, UNANSWERED)                \
    X(TCP_CONNECTING, "connecting", TCP_SYN_SENT, ESTABLISHED)        \
    X(TCP_SYN_SENT, "syn-sent", TCP_SYN_SENT, UNANSWERED)             \
    X(TCP_SYN_RECEIVED, "syn-received", TCP_SYN_RECEIVED, UNANSWERED) \
    X(TCP_FIN_WAIT, "fin-wait", TCP_FIN_WAIT, ESTABLISHED)            \
    X(TCP_CLOSE_WAIT, "close-wait", TCP_CLOSE_WAIT, ESTABLISHED)      \
    X(TCP_LAST_ACK, "last-ack", TCP_LAST_ACK, CLOSED)                 \
    X(TCP_TIME_WAIT, "time-wait", TCP_TIME_WAIT, CLOSED)              \
    X(TCP_CLOSE, "close", TCP_CLOSE, CLOSED)

enum flow_state {
#define X(id, ...) STATE_##id,
    FLOW_STATES(X)
#undef X
        FLOW_STATE_COUNT
};

static inline const char *flow_state_name(enum flow_state state)
{
#define X(id, name, ...) name,
    static const char *const names[] = {FLOW_STATES(X)};
#undef X
    return names[state];
}

static inline enum flow_class flow_state_class(enum flow_state state)
{
#define X(id, name, timeout, class) CLASS_##class,
    static const uint8_t classes[] = {FLOW_STATES(X)};
#undef X
    return classes[state];
}

static inline enum timeout flow_state_timeout(enum flow_state state)
{
#define X(id, name, timeout, class) TIMEOUT_##timeout,
    static const uint8_t timeouts[] = {FLOW_STATES(X)};
#undef X
    return timeouts[state];
}
