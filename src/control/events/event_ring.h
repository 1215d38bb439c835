/*
 * Records from every worker to one reader on the control core, in order of time. A worker never
 * waits: what does not fit is counted as lost.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EVENT_RING_RECORD_MAX = 1 << 17 };

struct event_ring;

struct event_ring *event_ring_create(unsigned workers);
void event_ring_free(struct event_ring *event_ring);

/* On that worker's thread. The record is the two parts joined. */
void event_ring_put(struct event_ring *event_ring, unsigned worker, const void *head,
                    size_t head_size, const void *tail, size_t tail_size);

/*
 * The oldest record up to `until_ns` of clock_ns(), or NULL. It is good until the next call. With a
 * limit that has passed, no record comes before one that caused it on another worker.
 */
const void *event_ring_take(struct event_ring *event_ring, uint64_t until_ns, uint64_t *at_ns);
uint64_t event_ring_lost(const struct event_ring *event_ring);
