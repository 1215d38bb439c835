/* A DPDK ring for each worker, which the reader merges by time. */
#include "event_ring.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include <rte_ring.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"

enum { CELL = 64, RING_BYTES = 4 << 20 };

/* Takes whole cells of the ring. */
struct ring_record {
    uint64_t at_ns;
    uint64_t cells;
    uint8_t bytes[EVENT_RING_RECORD_MAX + CELL];
};

struct worker_ring {
    uint64_t lost;
    struct ring_record writing;
    struct ring_record read; /* has no cells while it is empty */
    struct rte_ring *ring;
    void *memory;
};

struct event_ring {
    unsigned workers;
    struct worker_ring rings[];
};

struct event_ring *event_ring_create(unsigned workers)
{
    struct event_ring *event_ring =
        xcalloc(1, sizeof(*event_ring) + workers * sizeof(struct worker_ring));
    size_t size = rte_ring_get_memsize_elem(CELL, RING_BYTES / CELL) + alignof(struct rte_ring);

    event_ring->workers = workers;
    for (struct worker_ring *own = event_ring->rings; own < event_ring->rings + workers; own++) {
        own->memory = xcalloc(1, size);
        /* Now, so that no worker waits for the kernel to find a page. */
        explicit_bzero(own->memory, size);
        explicit_bzero(&own->writing, sizeof(own->writing));
        own->ring = RTE_PTR_ALIGN_CEIL(own->memory, alignof(struct rte_ring));
        rte_ring_init(own->ring, "events", RING_BYTES / CELL, RING_F_SP_ENQ | RING_F_SC_DEQ);
    }
    return event_ring;
}

void event_ring_free(struct event_ring *event_ring)
{
    for (unsigned worker = 0; event_ring && worker < event_ring->workers; worker++)
        free(event_ring->rings[worker].memory);
    free(event_ring);
}

void event_ring_put(struct event_ring *event_ring, unsigned worker, const void *head,
                    size_t head_size, const void *tail, size_t tail_size)
{
    struct worker_ring *own = &event_ring->rings[worker];
    struct ring_record *record = &own->writing;

    record->cells = (offsetof(struct ring_record, bytes) + head_size + tail_size + CELL - 1) / CELL;
    if (rte_ring_free_count(own->ring) < record->cells) {
        __atomic_store_n(&own->lost, own->lost + 1, __ATOMIC_RELAXED);
        return;
    }
    record->at_ns = clock_ns(CLOCK_MONOTONIC);
    memcpy(record->bytes, head, head_size);
    if (tail_size)
        memcpy(record->bytes + head_size, tail, tail_size);
    rte_ring_sp_enqueue_bulk_elem(own->ring, record, CELL, record->cells, NULL);
}

static bool has_record(struct worker_ring *own)
{
    struct ring_record *record = &own->read;

    if (!record->cells && rte_ring_sc_dequeue_bulk_elem(own->ring, record, CELL, 1, NULL))
        rte_ring_sc_dequeue_bulk_elem(own->ring, (uint8_t *)record + CELL, CELL, record->cells - 1,
                                      NULL);
    return record->cells;
}

const void *event_ring_take(struct event_ring *event_ring, uint64_t until_ns, uint64_t *at_ns)
{
    struct ring_record *oldest = NULL;

    for (struct worker_ring *own = event_ring->rings; own < event_ring->rings + event_ring->workers;
         own++)
        if (has_record(own) && (!oldest || own->read.at_ns < oldest->at_ns))
            oldest = &own->read;
    if (!oldest || oldest->at_ns > until_ns)
        return NULL;
    oldest->cells = 0;
    *at_ns = oldest->at_ns;
    return oldest->bytes;
}

uint64_t event_ring_lost(const struct event_ring *event_ring)
{
    uint64_t lost = 0;

    for (unsigned worker = 0; worker < event_ring->workers; worker++)
        lost += __atomic_load_n(&event_ring->rings[worker].lost, __ATOMIC_RELAXED);
    return lost;
}
