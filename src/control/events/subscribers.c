#include "subscribers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weir/base/buffer.h"
#include "weir/base/clock.h"

#include "control/state/running.h"

enum { RECORDS_A_STEP = 256, SKIPS_A_STEP = 65536, REST_MS = 10 };

static void inform_workers(struct running *running, struct audience *audience)
{
    struct audience *present = NULL;

    for (unsigned seat = 0; seat < SEATS; seat++)
        if (audience->seats[seat])
            present = audience;
    for (unsigned worker = 0; worker < crew_size(running->crew); worker++)
        dataplane_call(running->dataplane, worker, audience->observe, present);
}

bool watcher_join(struct watcher *watcher, struct audience *audience, struct running *running,
                  struct call *call)
{
    unsigned seat = 0;

    while (seat < SEATS && audience->seats[seat])
        seat++;
    if (seat == SEATS)
        return call_refuse(call, "%d clients are watching already, which is the most", SEATS);
    *watcher =
        (struct watcher){running, audience, seat, .feed = feed_create(crew_size(running->crew))};
    __atomic_store_n(&audience->seats[seat], watcher, __ATOMIC_RELEASE);
    inform_workers(running, audience);
    return true;
}

void watcher_leave(struct watcher *watcher)
{
    if (!watcher->feed)
        return;
    __atomic_store_n(&watcher->audience->seats[watcher->seat], NULL, __ATOMIC_RELEASE);
    inform_workers(watcher->running, watcher->audience);
    feed_free(watcher->feed);
}

static void report_loss(FILE *out, struct watcher *watcher)
{
    uint64_t lost = feed_lost(watcher->feed) + watcher->skipped;

    if (lost > watcher->reported)
        fprintf(out, ",{\"event\":\"lost\",\"time\":\"%s\",\"count\":%" PRIu64 "}",
                time_text(clock_ns(CLOCK_REALTIME)).text, lost - watcher->reported);
    watcher->reported = lost;
}

static const void *take(struct watcher *watcher, uint64_t now_ns)
{
    const void *record = feed_take(watcher->feed, now_ns, &watcher->read_ns);

    if (!record)
        watcher->read_ns = now_ns;
    return record;
}

/* Rather than left to wait, which would keep removed ids from being used again. */
static void skip_records(struct watcher *watcher, uint64_t now_ns)
{
    for (unsigned i = 0; i < SKIPS_A_STEP && take(watcher, now_ns); i++)
        watcher->skipped++;
}

bool watcher_relay(struct watcher *watcher, struct call *call, event_writer *write)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), to_wall = clock_ns(CLOCK_REALTIME) - now_ns;
    unsigned count = 0;

    call->pause_ms = REST_MS;
    if (call->congested) {
        skip_records(watcher, now_ns);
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
