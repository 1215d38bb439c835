/* Lists one worker's flows, neighbors, drops and retired addresses, on its own thread. */
#include "engine/conntrack/retired.h"
#include "engine/forward/forward.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/pipeline/pipeline.h"

enum { LOOKS_A_PAGE = 1024, FLUSHES_A_PAGE = 32 };

const void *engine_flow_memory(const struct engine *engine)
{
    return engine->ctx.flows.records;
}

void engine_list_flows(struct engine *engine, struct flow_page *page)
{
    uint32_t end = RTE_MIN(engine->ctx.flows.extent, page->cursor + LOOKS_A_PAGE);
    unsigned room = page->flush ? FLUSHES_A_PAGE : FLOW_PAGE;

    for (page->count = 0; page->cursor < end && page->count < room; page->cursor++) {
        struct flow *flow = &engine->ctx.flows.records[page->cursor];

        if (!flow_is_running(flow))
            continue;
        page->flows[page->count] = flow_view_of(&engine->ctx, flow);
        if (page->matches && !page->matches(page->context, &page->flows[page->count]))
            continue;
        page->count++;
        if (page->flush)
            flow_abort(&engine->ctx, flow);
    }
    page->done = page->cursor >= engine->ctx.flows.extent;
    dispatch_again(&engine->ctx);
}

void engine_list_neighbors(const struct engine *engine, struct neighbor_page *page)
{
    const struct store *store = &engine->hops.store;
    uint32_t end = RTE_MIN(store->extent, page->cursor + FLOW_PAGE);

    for (page->count = 0; page->cursor < end; page->cursor++) {
        const struct hop *hop = store_used_at(store, page->cursor);

        if (hop && hop->state <= HOP_STATIC)
            page->neighbors[page->count++] = hop_view_of(&engine->ctx, hop);
    }
    page->done = page->cursor >= store->extent;
}

void engine_newer_examples(const struct engine *engine, struct drop_example examples[DROP_COUNT])
{
    for (unsigned reason = 0; reason < DROP_COUNT; reason++)
        if (engine->ctx.examples[reason].at_ms > examples[reason].at_ms)
            examples[reason] = engine->ctx.examples[reason];
}

void engine_query_neighbor(struct engine *engine, struct neighbor_query *query)
{
    discovery_query(&engine->ctx, query);
}

unsigned engine_list_retired(const struct engine *engine, struct retired_use uses[RETIRED_MAX])
{
    return retired_list(&engine->ctx, uses);
}
