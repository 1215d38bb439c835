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

    for (unsigned subscriber = 0; subscriber < SUBSCRIBER_SLOTS; subscriber++)
        if (subscribers->subscriber_slots[subscriber])
            present = subscribers;
    for (unsigned worker = 0; worker < engines_count(running->engines); worker++)
        dataplane_call(running->dataplane, worker, subscribers->observe, present);
}

bool watcher_join(struct watcher *watcher, struct subscribers *subscribers, struct running *running,
                  struct call *call)
{
    unsigned subscriber = 0;

    while (subscriber < SUBSCRIBER_SLOTS && subscribers->subscriber_slots[subscriber])
        subscriber++;
    if (subscriber == SUBSCRIBER_SLOTS)
        return call_refuse(call, "%d clients are watching already, which is the most",
                           SUBSCRIBER_SLOTS);
    *watcher = (struct watcher){running, subscribers, subscriber,
                                .event_ring = event_ring_create(engines_count(running->engines))};
    __atomic_store_n(&subscribers->subscriber_slots[subscriber], watcher, __ATOMIC_RELEASE);
    inform_workers(running, subscribers);
    return true;
}

void watcher_leave(void *state)
{
    struct watcher *watcher = state;

    if (!watcher->event_ring)
        return;
    __atomic_store_n(&watcher->subscribers->subscriber_slots[watcher->subscriber], NULL,
                     __ATOMIC_RELEASE);
    inform_workers(watcher->running, watcher->subscribers);
    event_ring_free(watcher->event_ring);
}

static void report_loss(FILE *out, struct watcher *watcher)
{
    uint64_t lost = event_ring_lost(watcher->event_ring) + watcher->skipped;

    if (lost > watcher->reported)
        fprintf(out, ",{\"event\":\"lost\",\"time\":\"%s\",\"count\":%" PRIu64 "}",
                time_text(clock_ns(CLOCK_REALTIME)).text, lost - watcher->reported);
    watcher->reported = lost;
}

static const void *take(struct watcher *watcher, uint64_t now_ns)
{
    const void *record = event_ring_take(watcher->event_ring, now_ns, &watcher->read_ns);

    if (!record)
        watcher->read_ns = now_ns;
    return record;
}

bool watcher_relay(struct watcher *watcher, struct call *call, event_writer *write)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), to_wall = clock_ns(CLOCK_REALTIME) - now_ns;
    unsigned count = 0;

    call->pause_ms = REST_MS;
    if (call->congested) {
        /* Rather than left to wait, which would keep removed ids from being used again. */
        for (unsigned i = 0; i < SKIPS_A_STEP && take(watcher, now_ns); i++)
            watcher->skipped++;
        return false;
    }

    struct buffer events;

    buffer_open(&events);
    report_loss(events.out, watcher);
    for (const void *record; count < RECORDS_A_STEP && (record = take(watcher, now_ns)); count++)
        write(events.out, watcher, record, watcher->read_ns + to_wall);
    if (count == RECORDS_A_STEP)
        call->pause_ms = 0;

    char *text = buffer_close(&events);

    call_notify(call, text + (*text == ','));
    free(text);
    return count < RECORDS_A_STEP;
}
