/* Takes the quarantine of ports out of one set of engines and into another, whatever their tables'
 * sizes. */
#include "weir/engine/transfer.h"

#include "engine/conntrack/flow_life.h"
#include "engine/nat/quarantine.h"

/* A word of the table, as far as it matters here. */
union entry {
    struct {
        uint32_t until_ms, mark;
    };
    uint64_t word;
};

void engine_quarantine_datagram_flows(const struct engine *engine)
{
    for (uint32_t i = 0; i < engine->flows.extent; i++) {
        const struct flow *flow = &engine->flows.records[i];

        if (flow_is_running(flow) && flow->protocol != IPPROTO_TCP)
            quarantine_flow(engine, flow);
    }
}

struct quarantine_layout engine_quarantine_layout(const struct engine *engine)
{
    return (struct quarantine_layout){engine->client_key, engine->quarantine.mask};
}

unsigned engine_export_quarantine(const struct engine *engine, uint32_t *cursor,
                                  struct quarantined_port *ports, unsigned room)
{
    enum { WORKERS_DIFFER_MS = 1000 };
    unsigned count = 0;

    for (; *cursor <= engine->quarantine.mask && count < room; ++*cursor) {
        union entry entry = {.word = engine->quarantine.entries[*cursor]};
        uint32_t left_ms = entry.until_ms - (uint32_t)engine->now_ms;

        if (entry.word && left_ms <= QUARANTINE_MS + WORKERS_DIFFER_MS)
            ports[count++] = (struct quarantined_port){*cursor, entry.mark, left_ms};
    }
    return count;
}

void engine_adopt_quarantine_layout(struct engine *engine, const struct quarantine_layout *layout)
{
    engine->client_key = layout->key;
}

void engine_import_quarantine(struct engine *engine, const struct quarantine_layout *layout,
                              const struct quarantined_port *port)
{
    const struct quarantine *quarantine = &engine->quarantine;
    union entry entry = {{engine->now_ms + port->left_ms, port->mark}};

    /* In a larger table it may belong at any place that has the same low bits. */
    for (uint64_t place = port->place & quarantine->mask; place <= quarantine->mask;
         place += (uint64_t)layout->mask + 1)
        quarantine->entries[place] = entry.word;
}
