/* Gives a subscriber a slot, and relays its events to its client. */
#include "subscribers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weir/base/buffer.h"
#include "weir/base/clock.h"

#include "control/state/running.h"

enum { RECORDS_A_STEP = 256, SKIPS_A_STEP = 65536, REST_MS = 10 };

static void inform_workers(struct running *running, struct subscribers *subscribers)
{
    struct subscribers *present = NULL;

    for (unsigned slot = 0; slot < SUBSCRIBER_SLOTS; slot++)
        if (subscribers->slots[slot])
            present = subscribers;
    for (unsigned worker = 0; worker < engines_count(running->engines); worker++)
        dataplane_call(running->dataplane, worker, subscribers->observe, present);
}

bool subscriber_join(struct subscriber *subscriber, struct subscribers *subscribers,
                     struct running *running, struct call *call)
{
    unsigned slot = 0;

    while (slot < SUBSCRIBER_SLOTS && subscribers->slots[slot])
        slot++;
    if (slot == SUBSCRIBER_SLOTS)
        return call_refuse(call, REFUSAL_BUSY, "%d clients are watching already, which is the most",
                           SUBSCRIBER_SLOTS);
    *subscriber =
        (struct subscriber){running, subscribers, slot,
                            .event_ring = event_ring_create(engines_count(running->engines))};
    __atomic_store_n(&subscribers->slots[slot], subscriber, __ATOMIC_RELEASE);
    inform_workers(running, subscribers);
    return true;
}

void subscriber_leave(void *state)
{
    struct subscriber *subscriber = state;

    if (!subscriber->event_ring)
        return;
    __atomic_store_n(&subscriber->subscribers->slots[subscriber->slot], NULL, __ATOMIC_RELEASE);
    inform_workers(subscriber->running, subscriber->subscribers);
    event_ring_free(subscriber->event_ring);
}

static void report_loss(FILE *out, struct subscriber *subscriber)
{
    uint64_t lost = event_ring_lost(subscriber->event_ring) + subscriber->skipped;

    if (lost > subscriber->reported)
        fprintf(out, ",{\"event\":\"lost\",\"time\":\"%s\",\"count\":%" PRIu64 "}",
                time_text(clock_ns(CLOCK_REALTIME)).text, lost - subscriber->reported);
    subscriber->reported = lost;
}

static const void *take(struct subscriber *subscriber, uint64_t now_ns)
{
    const void *record = event_ring_take(subscriber->event_ring, now_ns, &subscriber->read_ns);

    if (!record)
        subscriber->read_ns = now_ns;
    return record;
}

bool subscriber_relay(struct subscriber *subscriber, struct call *call, event_writer *write)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), to_wall = clock_ns(CLOCK_REALTIME) - now_ns;
    unsigned count = 0;

    call->pause_ms = REST_MS;
    if (call->congested) {
        /* Rather than left to wait, which would keep removed ids from being used again. */
        for (unsigned i = 0; i < SKIPS_A_STEP && take(subscriber, now_ns); i++)
            subscriber->skipped++;
        return false;
    }

    struct buffer events;

    buffer_open(&events);
    report_loss(events.out, subscriber);
    for (const void *record; count < RECORDS_A_STEP && (record = take(subscriber, now_ns)); count++)
        write(events.out, subscriber, record, subscriber->read_ns + to_wall);
    if (count == RECORDS_A_STEP)
        call->pause_ms = 0;

    char *text = buffer_close(&events);

    call_notify(call, text + (*text == ','));
    free(text);
    return count < RECORDS_A_STEP;
}
