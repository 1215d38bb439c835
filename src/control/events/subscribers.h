/* Clients that watch the workers, each through a feed of its own. */
#pragma once

#include "control/rpc/call.h"
#include "event_ring.h"

enum { SEATS = 4 };

struct engine;
struct running;

struct watcher {
    struct running *running;
    struct audience *audience;
    unsigned seat;
    struct feed *feed;
    uint64_t read_ns;  /* it has taken every record from before this time */
    uint64_t skipped;  /* records that were taken while the client was not reading */
    uint64_t reported; /* losses that it has been told of */
};

/* Workers read the seats while they are being filled and emptied. */
struct audience {
    struct watcher *seats[SEATS];
    /* Has an engine observed for this audience, or with NULL, not at all. */
    void (*observe)(struct engine *engine, void *audience);
};

static inline struct watcher *audience_seat(const struct audience *audience, unsigned seat)
{
    return __atomic_load_n(&audience->seats[seat], __ATOMIC_ACQUIRE);
}

/* Both return once every worker knows. The first refuses the call if no seat is free. */
bool watcher_join(struct watcher *watcher, struct audience *audience, struct running *running,
                  struct call *call);
void watcher_leave(struct watcher *watcher);

/* Writes a comma and the record's event, or nothing. `time_ns` is of the wall clock. */
typedef void event_writer(FILE *out, struct watcher *watcher, const void *record, uint64_t time_ns);

/* Sends the client a bounded share of the feed, and word of any loss. True if none is left. */
bool watcher_relay(struct watcher *watcher, struct call *call, event_writer *write);
