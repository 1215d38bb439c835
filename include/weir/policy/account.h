/* One worker's counters and cursors for one id. Only that worker writes them; anyone may read. */
#pragma once

#include <stdalign.h>
#include <stdint.h>

#include "weir/policy/options.h"

/* The two directions of a flow, named for the tuple that a packet matches. */
enum side { ORIGINAL, REPLY, SIDES };

/* What a service counts beside its flows. A protect rule has the first. X(id, name in JSON) */
#define SYNPROXY_EVENTS(X)                 \
    X(SYN, "syns")                         \
    X(COOKIE_SENT, "cookies_sent")         \
    X(COOKIE_ACCEPTED, "cookies_accepted") \
    X(COOKIE_REJECTED, "cookies_rejected")
#define SERVICE_EVENTS(X)                   \
    SYNPROXY_EVENTS(X)                      \
    X(BACKEND_RETRY, "backend_retries")     \
    X(RETRY_SUCCEEDED, "retries_succeeded") \
    X(RETRY_WITHHELD, "retries_withheld")   \
    X(NOT_ALLOWED, "not_allowed")           \
    X(DENIED, "denied")                     \
    X(CONNECTION_LIMIT, "connection_limit") \
    X(SOURCE_RATE, "source_rate")           \
    X(NO_BACKEND, "no_backend")             \
    X(TOA_NO_ROOM, "toa_no_room")

enum service_event {
#define X(id, name) SERVICE_EVENT_##id,
    SERVICE_EVENTS(X)
#undef X
        SERVICE_EVENT_COUNT
};

/*
 * A flow counts in its backend's or rule's account. Its service's account follows in everything
 * but packets and bytes, which a reader sums over the backends. A pool's has only `flows`: the
 * ports in use.
 */
struct account {
    alignas(64) struct {
        uint64_t packets, bytes;
    } traffic[SIDES];
    uint64_t created;
    uint32_t flows;     /* records that hold this id */
    uint32_t open;      /* of those, the ones not yet closed */
    uint32_t half_open; /* of those, the ones not yet answered or established */
    uint32_t parent;    /* a backend's service */
    uint64_t cursor;    /* a service's place in its schedule */
};

enum connect_failure { CONNECT_REFUSED, CONNECT_UNREACHABLE, CONNECT_SILENT, CONNECT_UNRESOLVED };

static inline const char *connect_failure_text(enum connect_failure cause)
{
    static const char *const texts[] = {
        [CONNECT_REFUSED] = "connection refused",
        [CONNECT_UNREACHABLE] = "ICMP says that it is unreachable",
        [CONNECT_SILENT] = "no answer to a SYN",
        [CONNECT_UNRESOLVED] = "no route to it, or its next hop does not resolve",
    };

    return texts[cause];
}

/* What a backend counts beside that. See engine/balance/failures.h. */
struct backend_account {
    uint32_t clients;  /* that persistence keeps with it */
    uint32_t failures; /* to take a new flow */
    uint32_t streak;   /* of those, the ones that another backend then took */
    uint16_t accepted; /* new flows that it has answered */
    /* All workers' sum of `accepted` when the streak began. It is over once that has changed. */
    uint16_t streak_since;
    uint8_t cause; /* of the streak's last failure */
};

/* Every worker's accounts, each an array of IDS_MAX. */
struct accounts {
    struct account *of_worker[WORKERS_MAX];
    unsigned workers;
    struct backend_account *of_backends[WORKERS_MAX];
};

static inline uint64_t accounts_open(const struct accounts *accounts, uint32_t id)
{
    uint64_t open = 0;

    for (unsigned worker = 0; worker < accounts->workers; worker++)
        open += __atomic_load_n(&accounts->of_worker[worker][id].open, __ATOMIC_RELAXED);
    return open;
}

/* It wraps, so only a change means something. */
static inline uint16_t accounts_accepted(const struct accounts *accounts, uint32_t id)
{
    uint16_t accepted = 0;

    for (unsigned worker = 0; worker < accounts->workers; worker++)
        accepted += __atomic_load_n(&accounts->of_backends[worker][id].accepted, __ATOMIC_RELAXED);
    return accepted;
}
