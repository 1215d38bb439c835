/* Listing and flushing flows. Each run of a handler takes one page from one worker. */
#include "flows.h"

#include <inttypes.h>

#include "weir/base/alloc.h"
#include "weir/base/buffer.h"
#include "weir/base/log.h"

#include "flow_count.h"

/* An answer ends at this many flows or pages, so that a rare match is not long in coming. */
enum { ANSWER_FLOWS = FLOW_PAGE, ANSWER_PAGES = 1024 };

enum { GROUPS_USUAL = 100, GROUPS_MAX = 10000 };

struct flow_walk {
    unsigned worker, last_worker;
    unsigned pages;
    uint64_t total;
    struct flow_counts *flow_counts;
    struct flow_page page;
    struct flow_view found[ANSWER_FLOWS + FLOW_PAGE];
};

static bool read_match(struct call *call, const char *name, struct endpoint_match *match)
{
    const char *text = call_text(call, name);

    return !text || endpoint_match_parse(text, match) ||
           call_reject(call, "`%s` must be ADDR, ADDR/LENGTH, ADDR:PORT or :PORT, not `%s`", name,
                       text);
}

/* Only at the start: a listing, flush or stream goes on when its owner is removed. */
static bool check_owner(const struct running *running, struct call *call,
                        const struct flow_filter *filter)
{
    size_t index;

    if (call->state || call_number(call, "cursor", 0))
        return true;
    if (filter->service && !registry_has_name(running->registry, ENTRY_SERVICE, filter->service))
        return call_find_service(running->config, call, filter->service, &index);
    if (filter->rule && !registry_has_name(running->registry, ENTRY_RULE, filter->rule))
        return call_find_rule(running->config, call, filter->rule, &index);
    return true;
}

bool flows_read_filter(const struct running *running, struct call *call, struct flow_filter *filter)
{
    const char *protocol = call_text(call, "protocol"), *state = call_text(call, "state");
    unsigned worker = call_number(call, "worker", 0), workers = engines_count(running->engines);

    *filter = (struct flow_filter){.registry = running->registry,
                                   .protocol = protocol ? protocol_named(protocol) : 0,
                                   .states = state ? flow_states_named(state) : 0,
                                   .service = call_text(call, "service"),
                                   .rule = call_text(call, "rule")};
    if (protocol && !filter->protocol)
        return call_reject(call, UNKNOWN_PROTOCOL, protocol);
    if (worker >= workers)
        return call_refuse(call, REFUSAL_NOT_FOUND, "there is no worker %u; the last is %u", worker,
                           workers - 1);
    if (state && !filter->states)
        return call_reject(call, "no flow has a state named `%s`", state);
    return read_match(call, "backend", &filter->backend) &&
           read_match(call, "source", &filter->source) &&
           read_match(call, "destination", &filter->destination) &&
           read_match(call, "public", &filter->public) && check_owner(running, call, filter);
}

/* A cursor has the worker above the 32 bits of that worker's own cursor. */
static bool start_walk(const struct running *running, struct call *call)
{
    unsigned workers = engines_count(running->engines);
    int64_t first = call_number(call, "worker", 0);
    int64_t last = call_number(call, "worker", workers - 1);
    int64_t cursor = call_number(call, "cursor", first << 32);

    if (cursor >> 32 < first || cursor >> 32 > last)
        return call_reject(call, "`cursor` is not from this listing");

    struct flow_walk *walk = call->state = xcalloc(1, sizeof(*walk));

    walk->worker = cursor >> 32;
    walk->last_worker = last;
    walk->page.cursor = (uint32_t)cursor;
    return true;
}

static bool is_over(const struct flow_walk *walk)
{
    return walk->worker > walk->last_worker;
}

static void list_flows(struct engine *engine, void *page)
{
    engine_list_flows(engine, page);
}

/* Fills the walk's page, or gives NULL once the call has its error. */
static struct flow_walk *walk_flows(struct running *running, struct call *call, bool flush)
{
    struct flow_filter filter;

    if (!flows_read_filter(running, call, &filter) || (!call->state && !start_walk(running, call)))
        return NULL;

    struct flow_walk *walk = call->state;
    struct flow_page *page = &walk->page;

    page->matches = flow_filter_matches;
    page->context = &filter;
    page->flush = flush;
    page->done = false;
    page->count = 0;
    dataplane_call(running->dataplane, walk->worker, list_flows, page);
    page->context = NULL;
    if (page->done) {
        walk->worker++;
        page->cursor = 0;
    }
    walk->pages++;
    return walk;
}

static void answer_with_page(struct call *call, struct registry *registry,
                             const struct flow_walk *walk, bool last)
{
    struct buffer buffer;

    buffer_open(&buffer);

    FILE *out = buffer.out;

    fputs("{\"flows\":[", out);
    for (uint64_t i = 0; i < walk->total; i++) {
        fputs(i ? "," : "", out);
        flow_print(out, registry, &walk->found[i]);
    }
    if (last)
        fputs("],\"cursor\":null}", out);
    else
        fprintf(out, "],\"cursor\":%" PRIu64 "}", (uint64_t)walk->worker << 32 | walk->page.cursor);
    call->result_text = buffer_close(&buffer);
}

static void page_flows(struct running *running, struct call *call)
{
    struct flow_walk *walk = walk_flows(running, call, false);
    uint64_t limit = call_number(call, "limit", INT64_MAX);

    if (!walk)
        return;
    for (unsigned i = 0; i < walk->page.count && walk->total < limit; i++)
        walk->found[walk->total++] = walk->page.flows[i];

    bool last = is_over(walk) || walk->total == limit;

    if (last || walk->total >= ANSWER_FLOWS || walk->pages >= ANSWER_PAGES)
        answer_with_page(call, running->registry, walk, last);
}

static void release_flow_counts(void *walk)
{
    flow_counts_free(((struct flow_walk *)walk)->flow_counts);
}

static void count_flows(struct running *running, struct call *call, const char *property)
{
    struct flow_walk *walk = walk_flows(running, call, false);
    uint64_t limit = call_number(call, "limit", GROUPS_USUAL);

    if (!walk)
        return;
    call->release = release_flow_counts;
    walk->flow_counts = walk->flow_counts ? walk->flow_counts : flow_counts_create(property);
    if (!walk->flow_counts) {
        call_reject(call,
                    "flows are counted by state, source, service, backend or worker, not `%s`",
                    property);
        return;
    }
    for (unsigned i = 0; i < walk->page.count; i++)
        flow_counts_add(walk->flow_counts, running->registry, &walk->page.flows[i]);
    if (is_over(walk))
        call->result = flow_counts_result(walk->flow_counts, running->registry,
                                          limit < GROUPS_MAX ? limit : GROUPS_MAX);
}

void handle_flows(struct running *running, struct call *call)
{
    const char *property = call_text(call, "count_by");

    if (property && call_flag(call, "follow"))
        call_reject(call, "flows can be counted or followed, but not both at once");
    else if (property)
        count_flows(running, call, property);
    else if (call_flag(call, "follow"))
        flows_follow(running, call);
    else
        page_flows(running, call);
}

void handle_flows_flush(struct running *running, struct call *call)
{
    struct flow_walk *walk = walk_flows(running, call, !call_is_dry(call));

    if (!walk)
        return;
    walk->total += walk->page.count;
    if (!is_over(walk))
        return;
    if (!call_is_dry(call))
        log_info("flushed %" PRIu64 " flows", walk->total);
    call->result = json_pack("{sI}", "flushed", (json_int_t)walk->total);
}
