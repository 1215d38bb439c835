/* Clients that subscribe to the workers' events, each through an event ring of its own. */
#pragma once

#include "control/rpc/call.h"
#include "event_ring.h"

enum { SUBSCRIBER_SLOTS = 4 };

struct engine;
struct running;

struct subscriber {
    struct running *running;
    struct subscribers *subscribers;
    unsigned slot;
    struct event_ring *event_ring;
    uint64_t read_ns;  /* it has taken every record from before this time */
    uint64_t skipped;  /* records that were taken while the client was not reading */
    uint64_t reported; /* losses that it has been told of */
};

/* Workers read the slots while they are being filled and emptied. */
struct subscribers {
    struct subscriber *slots[SUBSCRIBER_SLOTS];
    /* Has an engine observed for these subscribers, or with NULL, not at all. */
    void (*observe)(struct engine *engine, void *subscribers);
};

static inline struct subscriber *subscriber_in_slot(const struct subscribers *subscribers,
                                                    unsigned slot)
{
    return __atomic_load_n(&subscribers->slots[slot], __ATOMIC_ACQUIRE);
}

/* Both return once every worker knows. The first refuses the call if no slot is free. */
bool subscriber_join(struct subscriber *subscriber, struct subscribers *subscribers,
                     struct running *running, struct call *call);
void subscriber_leave(void *state);

/* Writes a comma and the record's event, or nothing. `time_ns` is of the wall clock. */
typedef void event_writer(FILE *out, struct subscriber *subscriber, const void *record,
                          uint64_t time_ns);

/* Sends the client a bounded share of its events, and word of any loss. True if none is left. */
bool subscriber_relay(struct subscriber *subscriber, struct call *call, event_writer *write);
