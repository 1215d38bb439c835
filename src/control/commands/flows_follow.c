/* Flows as they open and close. */
#include "control/events/event_hub.h"
#include "flows.h"

struct flow_record {
    struct flow_view flow;
    bool opened;
};

struct follower {
    struct watcher watcher; /* first, so that the rest can be got at */
    struct flow_filter filter;
    int64_t worker; /* or -1 for all */
    uint64_t limit, count;
};

/* On a worker. Filters wait for the control core, which alone may read the registry. */
static void on_flow(void *audience, const struct flow_view *flow, bool opened)
{
    struct flow_record record = {*flow, opened};

    for (unsigned seat = 0; seat < SEATS; seat++) {
        struct watcher *watcher = audience_seat(audience, seat);

        if (watcher)
            feed_put(watcher->feed, flow->worker, &record, sizeof(record), NULL, 0);
    }
}

static void observe(struct engine *engine, void *audience)
{
    engine_observe_flows(engine, audience ? on_flow : NULL, audience);
}

static void write_event(FILE *out, struct watcher *watcher, const void *bytes, uint64_t time_ns)
{
    struct follower *follower = (struct follower *)watcher;
    const struct flow_record *record = bytes;
    const struct flow_view *flow = &record->flow;

    if (follower->count == follower->limit || !flow_filter_matches(&follower->filter, flow) ||
        (follower->worker >= 0 && follower->worker != flow->worker))
        return;
    follower->count++;
    fprintf(out, ",{\"event\":\"%s\",\"time\":\"%s\",", record->opened ? "opened" : "closed",
            time_text(time_ns).text);
    flow_print_members(out, watcher->running->registry, flow);
    fputc('}', out);
}

static void leave(void *follower)
{
    watcher_leave(follower);
}

static bool start(struct running *running, struct call *call)
{
    struct follower *follower = call->state = xcalloc(1, sizeof(*follower));
    struct audience *audience = &running->lookout->flow_audience;

    follower->worker = call_number(call, "worker", -1);
    follower->limit = call_number(call, "limit", INT64_MAX);
    call->release = leave;
    audience->observe = observe;
    return call_may_stream(call) && watcher_join(&follower->watcher, audience, running, call);
}

void flows_follow(struct running *running, struct call *call)
{
    struct flow_filter filter;

    if (!flows_read_filter(running, call, &filter) || (!call->state && !start(running, call)))
        return;

    struct follower *follower = call->state;

    follower->filter = filter;
    watcher_relay(&follower->watcher, call, write_event);
    if (follower->count == follower->limit)
        call->result = json_pack("{so}", "lost", json_count(follower->watcher.reported));
}
