/* Clients that watch the workers, each through a feed of its own. */
#pragma once

#include "control/rpc/call.h"
#include "event_ring.h"

enum { SUBSCRIBER_SLOTS = 4 };

struct engine;
struct running;

struct watcher {
    struct running *running;
    struct subscribers *subscribers;
    unsigned subscriber;
    struct event_ring *event_ring;
    uint64_t read_ns;  /* it has taken every record from before this time */
    uint64_t skipped;  /* records that were taken while the client was not reading */
    uint64_t reported; /* losses that it has been told of */
};

/* Workers read the slots while they are being filled and emptied. */
struct subscribers {
    struct watcher *subscriber_slots[SUBSCRIBER_SLOTS];
    /* Has an engine observed for this audience, or with NULL, not at all. */
    void (*observe)(struct engine *engine, void *subscribers);
};

static inline struct watcher *subscribers_take_slot(const struct subscribers *subscribers,
                                                    unsigned subscriber)
{
    return __atomic_load_n(&subscribers->subscriber_slots[subscriber], __ATOMIC_ACQUIRE);
}

/* Both return once every worker knows. The first refuses the call if no slot is free. */
bool watcher_join(struct watcher *watcher, struct subscribers *subscribers, struct running *running,
                  struct call *call);
void watcher_leave(void *watcher);

/* Writes a comma and the record's event, or nothing. `time_ns` is of the wall clock. */
typedef void event_writer(FILE *out, struct watcher *watcher, const void *record, uint64_t time_ns);

/* Sends the client a bounded share of the feed, and word of any loss. True if none is left. */
bool watcher_relay(struct watcher *watcher, struct call *call, event_writer *write);
