/*
 * Live packets, for `trace` and `capture`. A packet that matches gets a number in its mbuf, by
 * which it is known again after translation, a wait or a change of worker.
 */
#include <stdlib.h>

#include <rte_mbuf_dyn.h>

#include "weir/io/packet_filter.h"
#include "weir/io/trace_text.h"

#include "control/events/event_hub.h"
#include "flows/flows.h"

enum { TRACE_BYTES = DROP_EXAMPLE_BYTES, COMPILE_PAUSE_MS = 2, NUMBER_MASK = INT32_MAX };

/* For one slot. A number from before its present tracer's first is as good as none. */
struct mark {
    uint32_t number : 31, ended : 1;
};

struct packet_record {
    struct observation seen;
    uint32_t number, size, kept;
    uint8_t bytes[];
};

struct tracer {
    struct subscriber subscriber; /* first, so that the rest can be got at */
    struct packet_filter *filter;
    bool with_data;
    bool armed; /* every worker observes, so no packet can slip out of sight */
    uint32_t snap_length, limit;
    uint32_t base;         /* the slot's last number before this tracer */
    uint32_t begun, ended; /* packets; workers count them */
};

static struct mark *mark_of(const struct tracer *tracer, const struct rte_mbuf *frame)
{
    return RTE_MBUF_DYNFIELD(frame, tracer->subscriber.running->event_hub->mark_offset,
                             struct mark *) +
           tracer->subscriber.slot;
}

/* From 1, or 0 if the packet is not one of this tracer's. */
static uint32_t number_of(const struct tracer *tracer, const struct mark *mark)
{
    uint32_t number = (mark->number - tracer->base) & NUMBER_MASK;

    return mark->number && number <= __atomic_load_n(&tracer->begun, __ATOMIC_RELAXED) ? number : 0;
}

static uint32_t begin_packet(struct tracer *tracer, struct mark *mark)
{
    uint32_t begun = __atomic_load_n(&tracer->begun, __ATOMIC_RELAXED);

    do {
        if (begun == tracer->limit)
            return 0;
    } while (!__atomic_compare_exchange_n(&tracer->begun, &begun, begun + 1, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    *mark = (struct mark){.number = tracer->base + begun + 1};
    return begun + 1;
}

static bool is_worth_a_look(enum packet_event event)
{
    return event == PACKET_RECEIVED || event == PACKET_FORWARDED || event == PACKET_DROPPED;
}

static void show_to(struct tracer *tracer, const struct observation *seen)
{
    const uint8_t *bytes = rte_pktmbuf_mtod(seen->frame, const uint8_t *);
    struct mark *mark = mark_of(tracer, seen->frame);
    uint32_t size = seen->frame->data_len;

    if (seen->event == PACKET_RECEIVED || seen->event == PACKET_GENERATED)
        *mark = (struct mark){0};
    if (!__atomic_load_n(&tracer->armed, __ATOMIC_ACQUIRE))
        return;

    uint32_t number = number_of(tracer, mark);

    if (!number && is_worth_a_look(seen->event) &&
        packet_filter_matches(tracer->filter, bytes, size))
        number = begin_packet(tracer, mark);
    if (!number)
        return;

    struct packet_record record = {*seen, number, size, RTE_MIN(size, tracer->snap_length)};

    /* A capture has no use for the rest, and must not count them as lost. */
    if (!tracer->with_data || is_worth_a_look(seen->event))
        event_ring_put(tracer->subscriber.event_ring, seen->worker, &record,
                       offsetof(struct packet_record, bytes), bytes, record.kept);
    /* A device may still refuse a packet that was forwarded. */
    if (seen->event >= PACKET_FORWARDED && !mark->ended) {
        mark->ended = true;
        __atomic_add_fetch(&tracer->ended, 1, __ATOMIC_RELEASE);
    }
}

static void on_packet(void *subscribers, const struct observation *seen)
{
    for (unsigned slot = 0; slot < SUBSCRIBER_SLOTS; slot++) {
        struct subscriber *subscriber = subscriber_in_slot(subscribers, slot);

        if (subscriber)
            show_to((struct tracer *)subscriber, seen);
    }
}

static uint64_t select_for(const struct tracer *tracer, enum packet_event event,
                           struct rte_mbuf *const *frames, unsigned count)
{
    for (unsigned i = 0; i < count && event == PACKET_RECEIVED; i++)
        *mark_of(tracer, frames[i]) = (struct mark){0};
    return __atomic_load_n(&tracer->armed, __ATOMIC_ACQUIRE) &&
                   __atomic_load_n(&tracer->begun, __ATOMIC_RELAXED) != tracer->limit
               ? packet_filter_select(tracer->filter, frames, count)
               : 0;
}

static uint64_t on_burst(void *subscribers, enum packet_event event, struct rte_mbuf *const *frames,
                         unsigned count)
{
    uint64_t selected = 0;

    for (unsigned slot = 0; slot < SUBSCRIBER_SLOTS; slot++) {
        struct subscriber *subscriber = subscriber_in_slot(subscribers, slot);

        if (subscriber)
            selected |= select_for((struct tracer *)subscriber, event, frames, count);
    }
    return selected;
}

static void observe(struct engine *engine, void *subscribers)
{
    engine_observe(engine, subscribers ? on_packet : NULL, on_burst, subscribers);
}

static json_t *story_json(const struct running *running, const struct observation *seen,
                          const struct dissection *dissection)
{
    char text[1024] = "";
    FILE *out = fmemopen(text, sizeof(text) - 1, "w");

    if (out) {
        trace_text(out, running->snapshot, engines_count(running->engines), seen, dissection);
        fclose(out);
    }
    return json_text(text);
}

static void write_event(FILE *out, struct subscriber *subscriber, const void *bytes,
                        uint64_t time_ns)
{
    const struct tracer *tracer = (const struct tracer *)subscriber;
    const struct running *running = subscriber->running;
    const struct packet_record *record = bytes;
    const struct observation *seen = &record->seen;
    struct dissection dissection = dissect_part(record->bytes, record->kept, record->size);
    json_t *event = OBJECT_OF({
        {"event", json_text(packet_event_name(seen->event))},
        {"time", json_text(time_text(time_ns).text)},
        {"packet", json_count(record->number)},
        {"worker", json_count(seen->worker)},
        {"port", json_text(observed_port(running->snapshot, seen, &dissection))},
        {"reason", json_text(seen->event == PACKET_DROPPED ? drop_name(seen->reason) : NULL)},
        {"firewall_rule",
         json_text(firewall_rule_name(running->snapshot->firewall, seen->firewall_rule))},
        {"size", json_count(record->size)},
        {"text", story_json(running, seen, &dissection)},
    });

    json_add_owner(event, running->registry, seen->id);
    /* What weir makes is written only after that event. */
    if (dissection.has_numbers && seen->event != PACKET_GENERATED) {
        json_object_set_new(event, "seq", json_count(dissection.seq));
        json_object_set_new(event, "ack",
                            dissection.tcp_flags & TCP_ACK ? json_count(dissection.ack)
                                                           : json_null());
    }
    if (tracer->with_data) {
        json_object_set_new(event, "time_ns", json_count(time_ns));
        json_object_set_new(event, "data", json_hex(record->bytes, record->kept));
    }

    char *text = json_into_text(event);

    fprintf(out, ",%s", text);
    free(text);
}

static void leave(void *state)
{
    struct tracer *tracer = state;

    subscriber_leave(&tracer->subscriber);
    if (tracer->armed)
        tracer->subscriber.running->event_hub->packet_numbers[tracer->subscriber.slot] +=
            tracer->begun;
    packet_filter_free(tracer->filter);
}

static bool prepare(struct call *call, bool with_data)
{
    struct tracer *tracer = call->state = xcalloc(1, sizeof(*tracer));
    const char *expression = call_text(call, "filter");

    call->release = leave;
    tracer->with_data = with_data;
    tracer->snap_length = with_data ? call_number(call, "snap_length", 0) : TRACE_BYTES;
    tracer->snap_length = tracer->snap_length ? tracer->snap_length : UINT16_MAX;
    tracer->limit = call_number(call, "count", NUMBER_MASK - 1);
    if (!call_may_stream(call))
        return false;
    tracer->filter = packet_filter_start(expression ? expression : "");
    return tracer->filter ||
           call_refuse(call, REFUSAL_BUSY, "too many filters are still being compiled");
}

static bool arm(struct running *running, struct call *call, struct tracer *tracer)
{
    static const struct rte_mbuf_dynfield field = {.name = "weir_marks",
                                                   .size = SUBSCRIBER_SLOTS * sizeof(struct mark),
                                                   .align = alignof(struct mark)};
    struct event_hub *event_hub = running->event_hub;

    if (packet_filter_error(tracer->filter))
        return call_reject(call, "bad filter: %s", packet_filter_error(tracer->filter));
    if (event_hub->mark_offset <= 0)
        event_hub->mark_offset = rte_mbuf_dynfield_register(&field);
    if (event_hub->mark_offset < 0)
        return call_refuse(call, REFUSAL_FAILED, "packet buffers have no room for a trace's marks");
    event_hub->packet_subscribers.observe = observe;
    if (!subscriber_join(&tracer->subscriber, &event_hub->packet_subscribers, running, call))
        return false;
    tracer->base = event_hub->packet_numbers[tracer->subscriber.slot];
    __atomic_store_n(&tracer->armed, true, __ATOMIC_RELEASE);
    return true;
}

static void trace_packets(struct running *running, struct call *call, bool with_data)
{
    if (!call->state && !prepare(call, with_data))
        return;

    struct tracer *tracer = call->state;

    call->pause_ms = COMPILE_PAUSE_MS;
    if (!packet_filter_is_settled(tracer->filter) ||
        (!tracer->armed && !arm(running, call, tracer)))
        return;

    bool all_ended = __atomic_load_n(&tracer->ended, __ATOMIC_ACQUIRE) >= tracer->limit;

    if (subscriber_relay(&tracer->subscriber, call, write_event) && all_ended)
        call->result = json_pack("{so}", "lost", json_count(tracer->subscriber.reported));
}

void handle_trace(struct running *running, struct call *call)
{
    trace_packets(running, call, false);
}

void handle_capture(struct running *running, struct call *call)
{
    trace_packets(running, call, true);
}
