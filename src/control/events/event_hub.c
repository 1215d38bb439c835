/* Samples the drop counters, and says how far the subscribers have read. */
#include "event_hub.h"

#include "weir/base/clock.h"

void event_hub_sample_drops(struct event_hub *event_hub)
{
    struct drop_sample *sample = &event_hub->samples[event_hub->oldest];
    struct counters counters;

    engines_counters(event_hub->engines, &counters);
    sample->at_ms = clock_ms();
    memcpy(sample->drops, counters.drops, sizeof(sample->drops));
    event_hub->oldest = (event_hub->oldest + 1) % DROP_SAMPLES;
}

struct event_hub *event_hub_create(const struct engines *engines)
{
    struct event_hub *event_hub = xcalloc(1, sizeof(*event_hub));

    event_hub->engines = engines;
    for (unsigned i = 0; i < DROP_SAMPLES; i++)
        event_hub_sample_drops(event_hub);
    return event_hub;
}

bool event_hub_has_read(const struct event_hub *event_hub, uint64_t at_ns)
{
    for (unsigned slot = 0; slot < SUBSCRIBER_SLOTS; slot++) {
        const struct subscriber *of_flows = event_hub->flow_subscribers.slots[slot],
                                *of_packets = event_hub->packet_subscribers.slots[slot];

        if ((of_flows && of_flows->read_ns <= at_ns) ||
            (of_packets && of_packets->read_ns <= at_ns))
            return false;
    }
    return true;
}

double event_hub_drop_rate(const struct event_hub *event_hub, enum drop reason, uint64_t count)
{
    const struct drop_sample *then = &event_hub->samples[event_hub->oldest];

    return per_second(then->drops[reason], count, clock_ms() - then->at_ms);
}
