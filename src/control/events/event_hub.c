#include "event_hub.h"

#include <stdlib.h>

#include "weir/base/clock.h"

static void take_sample(evutil_socket_t unused, short what, void *argument)
{
    struct lookout *lookout = argument;
    struct drop_sample *sample = &lookout->samples[lookout->oldest];
    struct counters counters;

    (void)unused, (void)what;
    crew_counters(lookout->crew, &counters);
    sample->at_ms = clock_ms();
    memcpy(sample->drops, counters.drops, sizeof(sample->drops));
    lookout->oldest = (lookout->oldest + 1) % DROP_SAMPLES;
}

struct lookout *lookout_create(struct event_base *events, const struct crew *crew)
{
    struct lookout *lookout = xcalloc(1, sizeof(*lookout));

    lookout->crew = crew;
    for (unsigned i = 0; i < DROP_SAMPLES; i++)
        take_sample(-1, EV_TIMEOUT, lookout);
    lookout->timer = event_new(events, -1, EV_PERSIST, take_sample, lookout);
    event_add(lookout->timer, &(struct timeval){.tv_sec = 1});
    return lookout;
}

void lookout_free(struct lookout *lookout)
{
    event_free(lookout->timer);
    free(lookout);
}

bool lookout_has_read(const struct lookout *lookout, uint64_t at_ns)
{
    for (unsigned seat = 0; seat < SEATS; seat++) {
        const struct watcher *of_flows = lookout->flow_audience.seats[seat],
                             *of_packets = lookout->packet_audience.seats[seat];

        if ((of_flows && of_flows->read_ns <= at_ns) ||
            (of_packets && of_packets->read_ns <= at_ns))
            return false;
    }
    return true;
}

double lookout_drop_rate(const struct lookout *lookout, enum drop reason, uint64_t count)
{
    const struct drop_sample *then = &lookout->samples[lookout->oldest];

    return per_second(then->drops[reason], count, clock_ms() - then->at_ms);
}
