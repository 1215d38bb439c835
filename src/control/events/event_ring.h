/*
 * Records from every worker to one reader on the control core, in order of time. A worker never
 * waits: what does not fit is counted as lost.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FEED_RECORD_MAX = 1 << 17 };

struct feed;

struct feed *feed_create(unsigned workers);
void feed_free(struct feed *feed);

/* On that worker's thread. The record is the two parts joined. */
void feed_put(struct feed *feed, unsigned worker, const void *head, size_t head_size,
              const void *tail, size_t tail_size);

/*
 * The oldest record up to `until_ns` of clock_ns(), or NULL. It is good until the next call. With a
 * limit that has passed, no record comes before one that caused it on another worker.
 */
const void *feed_take(struct feed *feed, uint64_t until_ns, uint64_t *at_ns);
uint64_t feed_lost(const struct feed *feed);
