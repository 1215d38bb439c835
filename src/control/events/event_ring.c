#include "event_ring.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include <rte_ring.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"

enum { CELL = 64, RING_BYTES = 4 << 20 };

/* Takes whole cells of the ring. */
struct record {
    uint64_t at_ns;
    uint64_t cells;
    uint8_t bytes[FEED_RECORD_MAX + CELL];
};

struct lane {
    uint64_t lost;
    struct record writing;
    struct record read; /* has no cells while it is empty */
    struct rte_ring *ring;
    void *memory;
};

struct feed {
    unsigned workers;
    struct lane lanes[];
};

struct feed *feed_create(unsigned workers)
{
    struct feed *feed = xcalloc(1, sizeof(*feed) + workers * sizeof(struct lane));
    size_t size = rte_ring_get_memsize_elem(CELL, RING_BYTES / CELL) + alignof(struct rte_ring);

    feed->workers = workers;
    for (struct lane *lane = feed->lanes; lane < feed->lanes + workers; lane++) {
        lane->memory = xcalloc(1, size);
        /* Now, so that no worker waits for the kernel to find a page. */
        explicit_bzero(lane->memory, size);
        explicit_bzero(&lane->writing, sizeof(lane->writing));
        lane->ring = RTE_PTR_ALIGN_CEIL(lane->memory, alignof(struct rte_ring));
        rte_ring_init(lane->ring, "feed", RING_BYTES / CELL, RING_F_SP_ENQ | RING_F_SC_DEQ);
    }
    return feed;
}

void feed_free(struct feed *feed)
{
    for (unsigned worker = 0; feed && worker < feed->workers; worker++)
        free(feed->lanes[worker].memory);
    free(feed);
}

void feed_put(struct feed *feed, unsigned worker, const void *head, size_t head_size,
              const void *tail, size_t tail_size)
{
    struct lane *lane = &feed->lanes[worker];
    struct record *record = &lane->writing;

    record->cells = (offsetof(struct record, bytes) + head_size + tail_size + CELL - 1) / CELL;
    if (rte_ring_free_count(lane->ring) < record->cells) {
        __atomic_store_n(&lane->lost, lane->lost + 1, __ATOMIC_RELAXED);
        return;
    }
    record->at_ns = clock_ns(CLOCK_MONOTONIC);
    memcpy(record->bytes, head, head_size);
    if (tail_size)
        memcpy(record->bytes + head_size, tail, tail_size);
    rte_ring_sp_enqueue_bulk_elem(lane->ring, record, CELL, record->cells, NULL);
}

static bool has_record(struct lane *lane)
{
    struct record *record = &lane->read;

    if (!record->cells && rte_ring_sc_dequeue_bulk_elem(lane->ring, record, CELL, 1, NULL))
        rte_ring_sc_dequeue_bulk_elem(lane->ring, (uint8_t *)record + CELL, CELL, record->cells - 1,
                                      NULL);
    return record->cells;
}

const void *feed_take(struct feed *feed, uint64_t until_ns, uint64_t *at_ns)
{
    struct record *oldest = NULL;

    for (struct lane *lane = feed->lanes; lane < feed->lanes + feed->workers; lane++)
        if (has_record(lane) && (!oldest || lane->read.at_ns < oldest->at_ns))
            oldest = &lane->read;
    if (!oldest || oldest->at_ns > until_ns)
        return NULL;
    oldest->cells = 0;
    *at_ns = oldest->at_ns;
    return oldest->bytes;
}

uint64_t feed_lost(const struct feed *feed)
{
    uint64_t lost = 0;

    for (unsigned worker = 0; worker < feed->workers; worker++)
        lost += __atomic_load_n(&feed->lanes[worker].lost, __ATOMIC_RELAXED);
    return lost;
}
